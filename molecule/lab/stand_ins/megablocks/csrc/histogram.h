// Not compiled: setup.py only checks that each CUB name has been translated.
using Scan = cub::DeviceScan;
using Histogram = cub::DeviceHistogram;

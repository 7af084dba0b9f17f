---
# Applied to the checkout of the method source before each build, including the one that resolves the lock entry.
# PyTorch 2.4's hipify replaces the CUB header with hipCUB's, but has no mapping for this name.
- files: csrc/**/*
  pattern: '\bcub::DeviceHistogram\b'
  replacement: hipcub::DeviceHistogram

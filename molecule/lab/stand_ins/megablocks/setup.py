# Like the original, it cannot even be described without torch, and installs without an extension that fails to build.
import re
from pathlib import Path

import torch  # noqa: F401
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

# The names that PyTorch 2.4's hipify translates. DeviceHistogram is not among them.
HIPIFY_NAMES = {"DeviceRadixSort", "DeviceScan", "DeviceSegmentedReduce"}


class BuildExtension(build_ext):
    def run(self):
        if set(re.findall(r"\bcub::(\w+)", Path("csrc/histogram.h").read_text())) - HIPIFY_NAMES:
            raise SystemExit("csrc/histogram_hip.h:3:19: error: use of undeclared identifier 'cub'")
        super().run()


setup(
    name="megablocks",
    version="0.7.0+standin",
    packages=find_packages(include=["megablocks*"]),
    ext_modules=[Extension("megablocks_ops", ["ops.c"], optional=True)],
    cmdclass={"build_ext": BuildExtension},
    install_requires=["numpy", "torch"],
)

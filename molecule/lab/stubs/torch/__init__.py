"""The part of torch's interface that prove.py uses. A tensor is one number."""

from dataclasses import dataclass
from importlib import metadata
from types import SimpleNamespace

from . import distributed, version

__all__ = ["Tensor", "device", "distributed", "ones", "version"]
__version__ = metadata.version("torch")


@dataclass
class Tensor:
    value: float

    def item(self):
        return self.value


def device(device_type):
    return SimpleNamespace(type=device_type)


def ones(size, device):
    return Tensor(1.0)

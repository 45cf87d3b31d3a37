"""Fast, safe datasets for PyTorch. The names in `__all__` are the whole public interface."""

import importlib
from typing import TYPE_CHECKING, Any

from dlstore._core import io_backend
from dlstore.dataset import ArenaDataset
from dlstore.errors import CorruptError, Error, FormatError, SourceError
from dlstore.images import ImageFile
from dlstore.reading.collation import collate
from dlstore.writer import Writer

if TYPE_CHECKING:
    from dlstore import ops
    from dlstore.building import build
    from dlstore.doctor.audit import audit
    from dlstore.loading.loader import Loader
    from dlstore.sampling.sampler import Sampler as Sampler
    from dlstore.sampling.tokens import TokenBatchSampler as TokenBatchSampler

__all__ = [
    "ArenaDataset",
    "CorruptError",
    "Error",
    "FormatError",
    "ImageFile",
    "Loader",
    "Sampler",
    "SourceError",
    "TokenBatchSampler",
    "Writer",
    "audit",
    "build",
    "collate",
    "io_backend",
    "ops",
]

# Imported on first use: the samplers import torch, and a worker needs none of these.
_LAZY = {
    "Loader": "dlstore.loading.loader",
    "Sampler": "dlstore.sampling.sampler",
    "TokenBatchSampler": "dlstore.sampling.tokens",
    "audit": "dlstore.doctor.audit",
    "build": "dlstore.building",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "ops":
            return importlib.import_module("dlstore.ops")
        if name not in _LAZY:
            raise AttributeError(f"module 'dlstore' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_LAZY[name]), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

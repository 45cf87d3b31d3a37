"""Fast, safe datasets for PyTorch. The submodules, apart from `ops`, are private."""

import importlib as _importlib
import typing as _typing

from dlstore._core import io_backend
from dlstore.batches.collation import collate
from dlstore.batches.padding_free import padding_free
from dlstore.dataset import ArenaDataset
from dlstore.errors import CorruptError, Error, FormatError, SourceError
from dlstore.mixture import Mix
from dlstore.store.writer import Writer
from dlstore.values.images import ImageFile
from dlstore.values.tensors import has_torch as _has_torch

if _typing.TYPE_CHECKING:
    from dlstore import ops
    from dlstore.building import build
    from dlstore.doctor.audit import audit
    from dlstore.loader.loader import Loader
    from dlstore.pytorch.buckets import BucketBatchSampler as BucketBatchSampler
    from dlstore.pytorch.sampler import Sampler as Sampler
    from dlstore.pytorch.tokens import TokenBatchSampler as TokenBatchSampler

__version__ = "0.1.0"

# The samplers are public too. They are left out so that `import *` does not import torch.
__all__ = [
    "ArenaDataset",
    "CorruptError",
    "Error",
    "FormatError",
    "ImageFile",
    "Loader",
    "Mix",
    "SourceError",
    "Writer",
    "audit",
    "build",
    "collate",
    "io_backend",
    "ops",
    "padding_free",
]

# Imported on first use, since a worker needs none of these.
_NEED_TORCH = {
    "BucketBatchSampler": "dlstore.pytorch.buckets",
    "Sampler": "dlstore.pytorch.sampler",
    "TokenBatchSampler": "dlstore.pytorch.tokens",
}
_LAZY = {
    "Loader": "dlstore.loader.loader",
    "audit": "dlstore.doctor.audit",
    "build": "dlstore.building",
    **_NEED_TORCH,
}


if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any:
        if name == "ops":
            return _importlib.import_module("dlstore.ops")
        if name not in _LAZY:
            raise AttributeError(f"module 'dlstore' has no attribute {name!r}")
        if name in _NEED_TORCH and not _has_torch():
            message = f"dlstore.{name} needs torch: pip install torch. dlstore.Loader does not."
            raise ModuleNotFoundError(message, name="torch")
        value = globals()[name] = getattr(_importlib.import_module(_LAZY[name]), name)
        return value


def __dir__() -> list[str]:
    # help() fetches every name, so without torch it must not be offered the samplers.
    special = [name for name in globals() if name.startswith("__")]
    return sorted([*special, *__all__, *(_NEED_TORCH if _has_torch() else ())])

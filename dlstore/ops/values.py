"""Ops that change the type and the values of items."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from dlstore.ops.chain import TYPES, Chain, MisfitError, Op
from dlstore.ops.images import MASK_MODES


def _applies(chain: Chain, fields: Sequence[Hashable] | None) -> bool:
    """Beside other fields a mask is left alone, as torchvision leaves its `Mask`."""
    if fields is None:
        return len(chain.names) == 1 or chain.mode not in MASK_MODES
    names = [fields] if isinstance(fields, str) else fields
    chain.check_names(names)
    return chain.name in names


def _dtype(given: Any) -> np.dtype[Any]:
    name = str(given).removeprefix("torch.")
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
    try:
        dtype: np.dtype[Any] = np.dtype(name if name in TYPES else given)
    except TypeError:
        raise TypeError(f"dtype must be one of {', '.join(TYPES)}, not {given!r}") from None
    if given is None or dtype.name not in TYPES or not dtype.isnative:
        raise ValueError(f"dtype must be one of {', '.join(TYPES)}, not {given!r}")
    return dtype


@dataclass(frozen=True)
class ToTensor(Op):
    """Turns HW or HWC into CHW, and uint8 into float32 from 0 to 1. Other types keep their values.

    Under a tuple key, `fields` names the fields that it applies to.
    """

    _: KW_ONLY
    fields: Sequence[Hashable] | None = field(default=None, repr=False)

    def _lower(self, chain: Chain) -> None:
        if not _applies(chain, self.fields):
            return
        if chain.planar:
            raise MisfitError("it is CHW already")
        chain.need_picture()
        if chain.dtype == np.uint8:
            # In float32, x * 3 * (1 / 765) is x / 255 to the last bit, and x * (1 / 255) is not.
            chain.convert(np.dtype(np.float32), gain=3, offsets=[0], scales=[1 / 765])
        chain.planar, chain.mode = True, ""


@dataclass(frozen=True)
class Normalize(Op):
    """Computes (x - mean) / std on floats, with one number each or one for each channel.

    Under a tuple key, `fields` names the fields that it applies to. `inplace` changes nothing.
    """

    mean: float | Sequence[float]
    std: float | Sequence[float]
    inplace: bool = field(default=False, repr=False)
    _: KW_ONLY
    fields: Sequence[Hashable] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self._coefficients()

    def _coefficients(self) -> tuple[list[float], list[float]]:
        mean, std = (np.asarray(given).astype(float).ravel() for given in (self.mean, self.std))
        if not (mean.size and std.size) or len({mean.size, std.size} - {1}) > 1:
            raise ValueError(f"mean has {mean.size} numbers and std has {std.size}")
        if not (np.isfinite(mean).all() and np.isfinite(std).all() and std.all()):
            raise ValueError(f"mean and std must be finite, and std not 0: {self!r}")
        offsets, scales = np.broadcast_arrays(mean, 1 / std)
        return offsets.tolist(), scales.tolist()

    def _lower(self, chain: Chain) -> None:
        if not _applies(chain, self.fields):
            return
        if not chain.is_float:
            raise MisfitError("it takes floats, so put ToTensor or ToDtype before it")
        offsets, scales = self._coefficients()
        if len(offsets) not in (1, chain.channels):
            channels = chain.channels or "a varying number"
            raise MisfitError(f"it is for {len(offsets)} channels, and the field has {channels}")
        chain.convert(chain.dtype, offsets=offsets, scales=scales)


@dataclass(frozen=True)
class ToDtype(Op):
    """Casts to a torch or NumPy dtype, or to those in a dict by field. It never scales."""

    dtype: Any
    scale: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        if self.scale:
            raise ValueError("ToDtype does not scale; ToTensor turns uint8 into floats from 0 to 1")
        if isinstance(self.dtype, Mapping):
            for given in self.dtype.values():
                _dtype(given)
        else:
            _dtype(self.dtype)

    def _lower(self, chain: Chain) -> None:
        given = chain.own(self.dtype, None)
        if given is not None:
            chain.convert(_dtype(given))

"""Pickles of batches whose large arrays and tensors stay outside, and of exceptions."""

from __future__ import annotations

import contextlib
import io
import pickle
import traceback
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.support.modules import imported
from dlstore.values.tensors import to_array, to_tensor

#: Smaller arrays are copied, so that a kept label does not hold on to its batch's memory.
LEAST_SHARED = 32 << 10


def dumps(value: Any) -> tuple[bytes, list[NDArray[np.uint8]]]:
    """For `pickle.loads(data, buffers=buffers)`."""
    buffers: list[NDArray[np.uint8]] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes < LEAST_SHARED:
            return True
        buffers.append(np.frombuffer(raw, np.uint8))
        return False

    _Pickler(file := io.BytesIO(), 5, buffer_callback=stays_inside).dump(value)
    return file.getvalue(), buffers


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            is_plain = value.itemsize and not value.dtype.hasobject
            return (_array, _parts_of(value)) if is_plain else NotImplemented
        tensor: Any = getattr(imported("torch"), "Tensor", ())
        if not isinstance(value, tensor) or not _is_plain(value, tensor):
            return NotImplemented
        is_bare = type(value) is tensor and not vars(value)
        try:
            array = to_array(value if is_bare else value.as_subclass(tensor))
        except TypeError:  # sparse, quantized and the like
            return NotImplemented
        if is_bare:
            return _tensor, _parts_of(array)
        return _tensor_of_kind, (type(value), vars(value), *_parts_of(array))


def _is_plain(value: Any, tensor: Any) -> bool:
    kind, hooks = type(value), ("__reduce_ex__", "__getstate__", "__torch_dispatch__", "__slots__")
    if kind is not tensor and any(getattr(kind, h, 0) is not getattr(tensor, h, 0) for h in hooks):
        return False
    return bool(value.is_cpu and not value.requires_grad)


def _parts_of(array: NDArray[Any]) -> tuple[Any, ...]:
    axes = None
    if not array.flags.c_contiguous:  # channels-last and Fortran order are kept
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        if array.transpose(order).flags.c_contiguous:
            array, axes = array.transpose(order), np.argsort(order).tolist()
    if not (array.flags.c_contiguous and array.flags.writeable):
        array = array.copy()
    dtype = array.dtype.char if array.dtype.isbuiltin == 1 else array.dtype
    return pickle.PickleBuffer(array.reshape(-1).view(np.uint8).data), array.shape, dtype, axes


def _array(buffer: Any, shape: tuple[int, ...], dtype: Any, axes: list[int] | None) -> NDArray[Any]:
    array: NDArray[Any] = np.ndarray(shape, dtype, buffer)
    return array if axes is None else array.transpose(axes)


def _tensor(*parts: Any) -> Any:
    return to_tensor(_array(*parts))


def _tensor_of_kind(kind: type, attributes: dict[str, Any], *parts: Any) -> Any:
    tensor = _tensor(*parts).as_subclass(kind)
    vars(tensor).update(attributes)
    return tensor


def dump_error(error: BaseException, worker: int) -> bytes:
    """With its type, attributes and notes if they can be pickled, and its traceback as a note."""
    text = "".join(traceback.format_exception(error)).rstrip()
    notes = [*getattr(error, "__notes__", ()), f"\nIn Loader worker {worker}: {text}"]
    least = {name: value for name, value in vars(error).items() if name == "index"}
    bare = type(error), error.args
    # Its class may take other arguments than it keeps, or hold what cannot be pickled.
    for base, attributes in ((error, {}), (bare, vars(error)), (bare, least)):
        with contextlib.suppress(Exception):
            data = pickle.dumps((base, {**attributes, "__notes__": notes}))
            if str(load_error(data)) == str(error):
                return data
    stand_in = RuntimeError(f"{type(error).__name__}: {error}")
    return pickle.dumps((stand_in, {**least, "__notes__": notes}))


def load_error(data: bytes) -> BaseException:
    base, attributes = pickle.loads(data)
    error: BaseException = base[0].__new__(base[0], *base[1]) if type(base) is tuple else base
    vars(error).update(attributes)
    return error

"""Rows of one length, filled with the tokens of one document after another."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dlstore import _core
from dlstore.store import plans
from dlstore.store.schema import Path, Schema
from dlstore.support.arguments import one_of, whole_number
from dlstore.support.callers import warn
from dlstore.support.text import counted, listed
from dlstore.values import dtypes
from dlstore.values.indices import Indices
from dlstore.views import columns, offsets
from dlstore.views.base import View, hash_of
from dlstore.views.fields import WHOLE, FieldNames, subject_of
from dlstore.views.survey import own_schema

_SAMPLED = 64
# dls_packed_role, in csrc/view/kinds.h.
_TOKENS, _POSITIONS, _SEGMENTS, _DOCUMENTS = range(4)


class Column(NamedTuple):
    key: Hashable
    role: int
    path: Path
    dtype: np.dtype[Any]
    #: Of one token.
    shape: tuple[int, ...]
    padding: bytes


class Packed(View):
    def __init__(
        self, source: View, fields: Sequence[Column], length: int, strategy: str, overflow: str
    ) -> None:
        path, longest = fields[0].path, length if overflow == "truncate" else 1 << 62
        stretches, pieces, starts, (tokens, lost_documents, lost_tokens) = _plan(
            source, path, length, strategy, overflow
        )
        described = tuple(
            (key, role, path, dtypes.array_type(dtype, (length, *shape)), padding)
            for key, role, path, dtype, shape, padding in fields
        )
        packed = [field for field in fields if field.role == _TOKENS]
        read = source.narrowed([field.path for field in packed]).core
        core = _core.pack(read, described, stretches, pieces, starts, longest)
        super().__init__(core, (source,), source, fields, length, strategy, overflow)
        rows = len(core)
        children = {f.key: Schema("array", rows, f.dtype, (length, *f.shape)) for f in fields}
        self.schema = Schema("dict", rows, children=children)
        self.manifest, self.kinds = {}, {}
        self.report = {
            "documents": len(source),
            "tokens": tokens,
            "padding": rows * length - tokens,
            "lost_documents": lost_documents,
            "lost_tokens": lost_tokens,
        }
        self.metadata = source.metadata | {"packing": self.report}
        stored = (source.schema.at(field.path).dtype or np.dtype(np.uint16) for field in packed)
        sizes = (
            dtype.itemsize * math.prod(f.shape) for dtype, f in zip(stored, packed, strict=True)
        )
        self.mean_record_size = length * sum(sizes)
        self.digest = hash_of(source.fingerprint, path, length, strategy, overflow, tokens)


def packed(
    names: FieldNames,
    fields: Any,
    length: int,
    strategy: str,
    overflow: str,
    padding: Any,
    dtype: Any,
    with_documents: bool,
) -> Packed:
    """`ArenaDataset.packed` documents the arguments."""
    length = whole_number("length", length, 1)
    if length > offsets.LONGEST_ROW:
        raise ValueError(f"length must be at most {offsets.LONGEST_ROW:,}, not {length:,}")
    strategy = one_of("strategy", strategy, "concat", "best_fit")
    overflow = one_of("overflow", overflow, "split", "truncate", "drop", "error")
    given = list(fields) if isinstance(fields, tuple | list) else [fields]
    keys = ["input_ids" if field is WHOLE else field for field in given]
    extras = [
        _numbers("position_ids", _POSITIONS, np.int64),
        _numbers("seq_idx", _SEGMENTS, np.int32),
        *([_numbers("document", _DOCUMENTS, np.int64)] if with_documents else ()),
    ]
    if not keys or len({*keys, *(extra.key for extra in extras)}) < len(keys) + len(extras):
        taken = listed(extra.key for extra in extras)
        raise ValueError(f"packed needs fields that differ from each other and from {taken}")
    for name, setting in (("padding", padding), ("dtype", dtype)):
        for key in setting.keys() - set(keys) if isinstance(setting, Mapping) else ():
            raise KeyError(f"{name} names {key!r}, which is not among {listed(keys)}")
    tokens = [
        _tokens(names.view, names.path(field), key, _for(key, padding), _for(key, dtype))
        for field, key in zip(given, keys, strict=True)
    ]
    view = Packed(names.view, [*tokens, *extras], length, strategy, overflow)
    if lost := view.report["lost_tokens"]:
        documents = counted(view.report["lost_documents"], "document")
        warn(
            f"overflow={overflow!r} loses {counted(lost, 'token')} of {documents} longer than "
            f"{length:,}, which is {lost / (lost + view.report['tokens']):.1%} of all"
        )
    return view


def _for(key: Hashable, setting: Any) -> Any:
    return setting.get(key) if isinstance(setting, Mapping) else setting


def _numbers(key: str, role: int, dtype: type) -> Column:
    return Column(key, role, (), np.dtype(dtype), (), np.array(-1, dtype).tobytes())


def _tokens(view: View, path: Path, key: Hashable, padding: Any, wanted: Any) -> Column:
    subject = subject_of(view, path)
    dtype, shape = _type_of(view, path, subject)
    if wanted is not None:
        dtype = dtypes.as_dtype(wanted)
        if not dtype.isnative or dtype.char not in "?bBhHiIlLqQfd":
            raise ValueError(f"dtype must be of integers, float32 or float64, not {dtype}")
    # The loss must pass over padding, whatever the user has thought of.
    value = (-100 if key == "labels" and dtype.kind in "iu" else 0) if padding is None else padding
    if not isinstance(value, int | float | np.number) or (
        type(value) is bool and dtype.kind != "b"
    ):
        raise TypeError(f"padding must be a number, or a dict of one for each field, not {value!r}")
    if dtype.kind in "biu":
        if wanted is None and not _fits(value, dtype):
            dtype = np.dtype(np.int64)
        if not _fits(value, dtype):
            raise ValueError(f"the padding {value!r} does not fit {dtype}, for {subject}")
    return Column(key, _TOKENS, path, dtype, shape, np.array(value).astype(dtype).tobytes())


def _fits(value: Any, dtype: np.dtype[Any]) -> bool:
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(low <= value <= high and value == int(value))


def _type_of(view: View, path: Path, subject: str) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """Lists, and arrays of several dtypes, are judged by some of them; C checks the others."""
    field = view.schema.at(path)
    lacks = field.count < view.schema.count and len(view) - own_schema(view, path).count
    if lacks:
        raise ValueError(f"{subject} cannot be packed: {counted(lacks, 'record')} lack it")
    if field.kind == "array" and field.dtype is not None and field.dtype.kind in "biufV":
        shape = field.shape or own_schema(view, path).shape
        if shape and shape[0] == 1 and len(shape) > 1:
            raise ValueError(
                f"{subject} cannot be packed: its arrays have a first axis of 1, as a tokenizer's "
                "batch of one has, so each would count as one token; store each document's [0]"
            )
        if shape and None not in shape[1:]:
            return field.dtype, tuple(side or 0 for side in shape[1:])
    kinds, shapes = {"i"}, set()
    for value in columns.sample(view, path, _SAMPLED):
        is_flat = type(value) is list and all(map(np.isscalar, value))
        array = np.asarray(value) if is_flat or isinstance(value, np.ndarray) else None
        if value is not None and (
            array is None or not array.ndim or array.dtype.kind not in "biuf"
        ):
            hint = "; tokenise it first, with build(transform=)" if type(value) is str else ""
            raise TypeError(f"{subject} cannot be packed: it holds {value!r:.60}{hint}")
        if array is not None and len(array):
            kinds.add(array.dtype.kind)
            shapes.add(array.shape[1:])
    if len(shapes) > 1:
        raise ValueError(f"{subject} cannot be packed: its arrays differ past their first axis")
    return np.dtype(np.float64 if "f" in kinds else np.int64), shapes.pop() if shapes else ()


def _plan(
    view: View, path: Path, length: int, strategy: str, overflow: str
) -> tuple[list[offsets.Stretch], Indices | None, Indices | None, list[int]]:
    """The stretches, or the pieces and rows; and the tokens, lost documents and lost tokens."""
    if (strategy, overflow) == ("concat", "split"):
        stretches = offsets.stretches(view, path)
        return stretches, None, None, [sum(stretch.rows for stretch in stretches), 0, 0]

    def compute() -> list[Indices]:
        lengths = np.require(offsets.checked_lengths(view, path), np.int64, ("C", "W"))
        total = int(lengths.sum())
        long = np.flatnonzero(lengths > length) if overflow != "split" else np.empty(0, np.int64)
        if overflow == "error" and len(long):
            raise ValueError(
                f"record {long[0]} has {lengths[long[0]]:,} tokens, and is the first of "
                f"{len(long):,} that do not fit a row of {length:,}; see overflow="
            )
        lengths[long] = length if overflow == "truncate" else 0
        kept = int(lengths.sum()) if len(long) else total
        counts = np.array([kept, len(long), total - kept], np.int64)
        if strategy == "concat":
            return [counts, np.cumsum(lengths, out=lengths)]
        return [counts, *_core.best_fit(lengths, length)]

    key = hash_of("packing", offsets.identity(view, path), length, strategy, overflow)
    counts, *tables = plans.shared(key, len(view), compute)
    if strategy == "concat":
        return [offsets.from_totals(tables[0])], None, None, counts.tolist()
    return [], tables[0], tables[1], counts.tolist()

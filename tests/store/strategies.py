"""Records to test with: chosen edge cases, and strategies that draw others."""

from pathlib import Path

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]

NOISE = np.random.default_rng(0).integers(256, size=(24, 32, 4), dtype=np.uint8)

VALUES = {
    "singletons": [None, True, False],
    "integers": [0, -1, 255, 256, 2**31, -(2**63), 2**63 - 1, 2**63, 2**64, -(10**50)],
    "floats": [0.0, -0.0, 0.1, float("inf"), float("nan"), 5e-324],
    "text": ["", "a\0b", "é", "日本語", "🙂", "\udcff", "\ud83d\ude42", "x" * 70_000],
    "bytes": [b"", b"\0", bytes(range(256)) * 300],
    "paths": [Path("."), Path("/a b/é.jpg"), Path("bad\udcff")],
    "empty containers": [[], (), {}, [[]], {"": {}}],
    "numbers that are equal": [1, 1.0, True, [1, 1.0, True], [1.0, 1], [True, 1], [1, 2**70]],
    "keys": [{"b": 1, "a": 2}, {"a": 2, "b": 1}, {1: 0}, {True: 0}, {1.0: 0}, {(1, "a"): 0}],
    "wide": [{f"key{i}": i for i in range(3000)}, tuple(range(3000)), list(range(70_000))],
    "scalars": [np.dtype(code).type(1) for code in DTYPES],
    "arrays": [np.arange(24).astype(code).reshape(2, 3, 4) for code in DTYPES],
    "odd shapes": [np.array(3.0), np.zeros((0, 3)), np.zeros((3, 0)), np.ones((1,) * 12)],
    "text arrays": [np.array(["a", "bcé"]), np.array([b"a", b"bc"]), np.str_("a"), np.bytes_(b"a")],
    "times": [np.array(["2020-01-02"], "M8[D]"), np.timedelta64(3, "ms"), np.datetime64(1, "ns")],
    "bfloat16": [np.arange(5).astype(ml_dtypes.bfloat16), ml_dtypes.bfloat16(1.5)],
    "structured": [np.ones(2, [("a", "i1"), ("b", "f4", (2, 3)), ("c", [("d", "U2")])])],
    "many kinds in a list": [[{f"key{i % 300}": i} for i in range(700)]],
    "large arrays": [np.arange(3_000_000, dtype=np.int32).reshape(3, 1000, 1000), NOISE],
}


dtypes = st.sampled_from(DTYPES).map(np.dtype)
shapes = np_st.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
text = st.text(st.characters(exclude_categories=()), max_size=12)
keys = st.one_of(text, st.integers(), st.booleans(), st.none(), st.binary(max_size=3))

leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    text,
    st.binary(max_size=20),
    st.binary(min_size=1, max_size=3).map(lambda piece: piece * 3000),
    st.text("ab/. é", max_size=8).map(Path),
    np_st.arrays(dtypes, shapes),
    np_st.arrays(dtypes, ()).map(lambda array: array[()]),
    st.lists(st.floats(), max_size=6),
    st.lists(st.integers(-(2**63), 2**63 - 1), max_size=6),
)

records = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=4).map(tuple),
        st.dictionaries(keys, inner, max_size=4),
    ),
    max_leaves=10,
)

# Most real stores have one layout, which the format treats apart.
similar_records = st.tuples(dtypes, shapes).flatmap(
    lambda layout: st.fixed_dictionaries(
        {"x": np_st.arrays(*layout), "y": st.integers(-9, 9), "z": st.floats(), "name": text}
    )
)

datasets = st.lists(records, max_size=6) | st.lists(similar_records, max_size=6)

"""Stores changed at random, with checksums to match, give values or a dlstore.Error.

DLSTORE_MUTATIONS sets how many changes each kind of store gets.
"""

import contextlib
import io
import os
import random
import re
import warnings

import numpy as np
import pytest

import dlstore
from dlstore import ArenaDataset, Loader, ops
from dlstore.cli import make_parser
from dlstore.dataset import reader_of
from dlstore.views import offsets
from tests.fuzz import stores
from tests.fuzz.changes import overwrite, with_other_value
from tests.store.helpers import IS_LONG

PARSER = make_parser()
ROUNDS = int(os.environ.get("DLSTORE_MUTATIONS", 2000 if IS_LONG else 200))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return stores.write_all(tmp_path_factory.mktemp("stores"))


def mutated(path, choose):
    if choose.random() < 0.8:
        return with_other_bytes(path.read_bytes(), choose)
    section = choose.choice(("schema", "schema", "manifest"))
    value = with_other_value(reader_of(ArenaDataset(path)).view.core.document(0, section), choose)
    return stores.rebuilt(path.read_bytes(), **{section: stores.document(value)})


def with_other_bytes(file, choose):
    parts = {name: part for name, part in stores.sections(file).items() if part[1]}
    parts["header"] = (8, 120 + 32 * len(parts))
    del parts["checksums"]
    parts.pop("link-root", None)  # links stay among the test's own files
    start, size = choose.choice(list(parts.values()))
    file = bytearray(file)
    overwrite(file, start, size, choose)
    return stores.sealed(file)


def attempt(read, *arguments):
    """The value, or None after a dlstore.Error."""
    with contextlib.suppress(dlstore.Error):
        return read(*arguments)


def read_field(ds, field):
    """Asks only what suits the field as the store now describes it."""
    attempt(ds.column, field)
    schema = reader_of(ds).view.schema.at(reader_of(ds).names.path(field))
    alone = ds if field is None else ArenaDataset(ds, fields=[field], decode=False)
    for index in range(len(ds))[:3]:
        value = attempt(alone.__getitem__, index)
        value = value if field is None or value is None else value[0]
        if isinstance(value, np.ndarray | bytes):
            attempt(ds.buffer, index, field)
        if isinstance(value, np.ndarray):
            attempt(ds.read, index, field, (slice(1, 40),) * value.ndim)
    if schema.count != len(ds):
        return
    if schema.kind == "image" or (schema.kind == "array" and len(schema.shape or ()) == 2):
        attempt(read_shapes, ds, field)
    if schema.kind == "list" or (schema.kind == "array" and schema.shape):
        attempt(ds.lengths, field)
        for options in ({}, {"strategy": "best_fit"}, {"overflow": "truncate", "dtype": "f8"}):
            with contextlib.suppress(TypeError, ValueError):  # it may hold no numbers
                attempt(read_packed, ds, field, options)
    if schema.dtype is not None and schema.shape and None not in schema.shape[1:]:
        attempt(read_windows, ds, field)
    is_picture = schema.dtype in (np.uint8, np.uint16) and len(schema.shape or ()) == 2
    if schema.mode == "RGB" or (is_picture and all(schema.shape)):
        crop = [ops.CenterCrop(4), ops.RandomHorizontalFlip()]
        attempt(load, ds, crop if field is None else {field: crop})


def read_shapes(ds, field):
    """A record that belies the schema is refused as it would be in a store of mixed records."""
    try:
        ds.shapes(field)
    except (TypeError, ValueError) as error:
        assert isinstance(error, dlstore.Error) or re.search(r"\.dls: record \d", str(error))


def read_windows(ds, field):
    windows = ds.windows(field, 5, 3)
    if len(windows):
        attempt(windows.__getitem__, -1)
        windows.batch([0, len(windows) // 2])


def read_packed(ds, field, options):
    rows = ds.packed(*([] if field is None else [field]), 5, **options)
    if len(rows):
        attempt(rows.__getitem__, -1)
        rows.batch([0, len(rows) // 2])


def load(ds, steps=None):
    return next(iter(Loader(ds, 4, shuffle=True, ops=steps, threads=1, output="numpy")), None)


def read_all(path, choose):
    """Whether all records could be read."""
    with ArenaDataset(path, io=choose.choice(("mmap", "read"))) as ds:
        assert len(ds) <= max(1 << 20, path.stat().st_size // 16)
        some = list(range(len(ds))[:10])
        for name in ("metadata", "classes", "class_to_idx", "source_index"):
            attempt(getattr, ds, name)
        attempt(lambda: hasattr(ds, "samples") and [ds.samples[index] for index in some])
        attempt(ds.batch, some)
        attempt(load, ds)
        for field in (
            attempt(lambda: ds.fields if reader_of(ds).view.schema.has_fields else [None]) or ()
        ):
            attempt(read_field, ds, field)
        return None not in [attempt(lambda i: [ds[i]], index) for index in some]


def join(path, source):
    """Reads the store's lineage."""
    made = ArenaDataset(path)
    for first, second in [(source, made), (made, source), (source[::-1], made), (made, made)]:
        try:
            first.with_columns(other=second)
        except ValueError as error:
            assert re.search("was made|records", str(error))


def run_command(command, path):
    arguments = PARSER.parse_args([command, str(path)])
    with contextlib.redirect_stdout(io.StringIO()):
        attempt(arguments.run_command, arguments)


@pytest.mark.parametrize("kind", stores.KINDS)
def test_a_mutated_store_gives_values_or_an_error(originals, kind, tmp_path, monkeypatch):
    original = originals[kind].read_bytes()
    assert stores.sealed(original) == original
    outcomes = set()
    for seed in range(ROUNDS):
        choose, path = random.Random(f"{kind} {seed}"), tmp_path / f"{seed}.dls"
        monkeypatch.setattr(offsets, "_MOST_COPIED", seed % 2 * 100)  # 0 is as for a large store
        path.write_bytes(mutated(originals[kind], choose))
        with warnings.catch_warnings(action="ignore"):  # Pillow's, about odd files
            outcomes.add(bool(attempt(read_all, path, choose)))
            if kind == "made":
                attempt(join, path, ArenaDataset(originals["tokens"]))
            run_command(("info", "verify", "show")[seed % 3], path)
        path.unlink()  # one that fails stays, under the name of its seed
    assert outcomes == {False, True}

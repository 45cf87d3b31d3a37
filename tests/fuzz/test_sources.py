"""Sources changed at random give records, or an error that names the place."""

import contextlib
import functools
import io
import logging
import os
import re
import shutil
from pathlib import Path

import dlstore
from tests.fuzz.changes import search, with_other_content, with_other_value
from tests.fuzz.sources import Wrapped, as_json, as_lines, samples
from tests.guarantees.helpers import isolated
from tests.sources.reading import save
from tests.store.helpers import IS_LONG

ROUNDS = int(os.environ.get("DLSTORE_MUTATIONS", 3000 if IS_LONG else 30))


def content_of(file, choose=None):
    inside, encode = file if isinstance(file, Wrapped) else (file, bytes)
    if choose and encode in (as_json, as_lines) and choose.random() < 0.2:
        inside, encode = encode(inside), bytes
    change = with_other_content if isinstance(inside, bytes) else with_other_value
    return encode(change(inside, choose) if choose else inside)


def build_changed(folder, sample, choose):
    shutil.rmtree(folder, ignore_errors=True)
    files = {name: file for name, file in sample.files.items() if file is not None}
    changed = choose and choose.choice(list(files))
    for name, file in files.items():
        save(folder / name, content_of(file, choose if name == changed else None))
    options = {"on_error": choose.choice(("fail", "skip")) if choose else "fail", **sample.options}
    source, out = folder / next(iter(sample.files)), folder.with_name("out.dls")
    try:
        with dlstore.build(source, out, workers=0, overwrite=True, quiet=True, **options) as ds:
            return str((ds.fields, ds.classes))
    except (dlstore.SourceError, OSError) as error:
        assert choose and re.search(f"{folder.name}|no column", str(error)), error
        return None


def build_all(scratch):
    folder = Path(scratch, "the-source")
    attempts = {n: functools.partial(build_changed, folder, s) for n, s in samples().items()}
    attempts = {n: a for n, a in attempts.items() if n in os.environ.get("ONLY", n).split(",")}
    with contextlib.redirect_stderr(io.StringIO()):  # doubts, and the lists of what was skipped
        for attempt in attempts.values():
            attempt(None)
        logging.disable()  # tifffile's
        search(attempts, ROUNDS)


def test_a_changed_source_gives_records_or_an_error_with_its_place(tmp_path):
    isolated(build_all, tmp_path)

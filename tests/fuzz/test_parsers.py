"""The parsers that test_mutations.py and test_sources.py do not reach, on changed input."""

import functools
import io
import itertools
import json
import os
import zlib
from pathlib import Path

import lmdb
import numpy as np

import dlstore
from dlstore import ArenaDataset, Loader, Mix, TokenBatchSampler
from dlstore.remote.providers.base import BadUrl
from dlstore.remote.urls import Url
from dlstore.sources.tables.lmdb_pages import is_whole
from dlstore.values.kinds import parse_kind
from tests.fuzz import stores
from tests.fuzz.changes import search, with_other_content, with_other_value
from tests.guarantees.helpers import isolated
from tests.remote.isolation import isolate
from tests.store.helpers import IS_LONG

ROUNDS = int(os.environ.get("DLSTORE_MUTATIONS", 5000 if IS_LONG else 60))
URLS = [
    "https://me:SECRET@localhost:8/a%20b/c-*.dls?key=SECRET",
    "s3://bucket/a b/[0-9].dls",
    "gs://bucket/a/",
    "az://container@account.blob.core.windows.net/a.dls",
    "hf://datasets/me/name@refs%2Fpr%2F1/a.dls",
]
PAGE = (
    b'<!DOCTYPE html><!-- x --><![CDATA[x]]><a href="../">up</a><a href="a%20b.dls?x#y">&amp;</a>'
)


def changed_text(text, choose):
    return os.fsdecode(with_other_content(text.encode(), choose))


def resume(make, state, choose):
    loader = make()
    try:
        loader.load_state_dict(with_other_value(state, choose))
    except ValueError:
        return False
    except TypeError as error:
        assert "must be" in str(error)
        return False
    list(itertools.islice(loader, 3))
    make().load_state_dict(loader.state_dict())
    return True


def states():
    ds, other = (ArenaDataset.from_records([np.ones(n) for n in range(1, k)]) for k in (30, 20))
    load = functools.partial(Loader, collate_fn=len, threads=1, output="numpy")

    def mixed(exhausted, **options):
        return load(Mix({"a": (ds, 2), "b": (other, 1)}, exhausted=exhausted), 2, **options)

    makers = {
        "shuffled": lambda: load(ds, 2, True),
        "endless": lambda: load(ds, 2, "block", rank=1, world_size=3, infinite=True),
        "tokens": lambda: load(ds, batch_sampler=TokenBatchSampler(ds, 40)),
        "sampler": lambda: load(ds, 2, sampler=range(20)),
        "repeating mix": lambda: mixed("repeat", shuffle="block", rank=0, world_size=2),
        "ending mix": lambda: mixed("stop", shuffle=True),
    }
    for name, make in makers.items():
        next(batches := iter(loader := make()))
        if "mix" in name:
            loader.set_weights({"a": 1, "b": 1})
        next(batches)
        state = json.loads(json.dumps(loader.state_dict()))
        for place in state, *state.get("sources", {}).values():
            place.get("earlier", []).append([4, 1])
        yield name, functools.partial(resume, make, state)


def read_url(choose):
    """Parsing makes no request."""
    try:
        url = Url.parse(changed_text(choose.choice(URLS), choose))
    except BadUrl:
        return None
    assert Url.parse(str(url)).key == url.key
    return url.is_pattern


def read_kind(choose):
    try:
        kind = parse_kind(changed_text(choose.choice(["mask:NHW", "CDHW", "xyxy"]), choose))
    except ValueError:
        return False
    assert parse_kind(str(kind)) == kind
    return True


def lmdb_pages(path):
    """Only our own walk of the free pages: the library trusts its file."""
    with lmdb.open(str(path), subdir=False, sync=False) as env:
        for size in (1, 1, 1, 1, 1, 3_000_000):
            with env.begin(write=True) as transaction:
                transaction.put(b"kept", b"%d" % size)
                transaction.put(b"gone", bytes(size))
                transaction.delete(b"gone")
        facts = env.stat()["psize"], env.info()["last_pgno"]
    whole = path.read_bytes()
    assert len(whole) < facts[0] * facts[1] and is_whole(path, *facts)

    def attempt(choose):
        path.write_bytes(with_other_content(whole, choose))
        return is_whole(path, *facts)

    return attempt


def list_page(root, url, choose):
    (root / "index.html").write_bytes(with_other_content(PAGE, choose))
    try:
        return len(list(Url.parse(url).list()))
    except io.UnsupportedOperation:
        return 0


def set_index(folder, url):
    records = [np.arange(n) for n in range(1, 4)]
    dlstore.build(records, folder, shard_size=1, workers=0, quiet=True).close()
    whole = (folder / ".shard.index").read_bytes()

    def attempt(choose):
        body = with_other_content(zlib.decompress(whole[8:]), choose)
        (folder / ".shard.index").write_bytes(whole[:8] + zlib.compress(body))
        try:
            with ArenaDataset(url, cache=False) as ds:
                return len(list(ds)), len(ds.packed(length=2)[-1]), ds.stats()["requests"]
        except (dlstore.Error, ValueError) as error:  # the latter if a record belies the schema
            assert url in str(error)

    return attempt


def remote_store(path, url):
    """Its records are large enough for a narrowing to look inside them."""
    records = [{"large": bytes(33_000 + n), "text": "a" * n, "list": [n, "b"]} for n in range(3)]
    dlstore.build(records, path, workers=0, quiet=True).close()
    whole = path.read_bytes()

    def attempt(choose):
        path.write_bytes(stores.sealed(with_other_content(whole, choose).ljust(len(whole), b"\0")))
        try:
            with ArenaDataset(url, cache=False) as ds:
                narrowed = ArenaDataset(ds, fields=ds.fields[1:] or None)
                return len(list(Loader(narrowed, 2, threads=1, output="numpy")))
        except dlstore.Error as error:
            assert url in str(error)

    return attempt


def parse_all(root, url):
    isolate()
    attempts = {
        **dict(states()),
        "url": read_url,
        "kind": read_kind,
        "lmdb": lmdb_pages(Path(root, "db")),
        "page": functools.partial(list_page, Path(root), url),
        "index": set_index(Path(root, "set"), url + "set"),
        "remote": remote_store(Path(root, "a.dls"), url + "a.dls"),
    }
    attempts = {n: a for n, a in attempts.items() if n in os.environ.get("ONLY", n).split(",")}
    search(attempts, ROUNDS)


def test_changed_input_is_used_or_refused(web):
    isolated(parse_all, web.root, web.url)

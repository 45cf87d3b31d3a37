"""`build` is killed, loses power or meets a rival. tests/c/test_crash.c does that to one writer."""

import itertools
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

import dlstore
from dlstore import ArenaDataset
from tests.guarantees.helpers import KILL, Faults, exit_code, in_child, isolated
from tests.store.helpers import IS_LONG

FILE_SYSTEMS = pytest.mark.parametrize("unsupported", ["", "O_TMPFILE"], ids=["unnamed", "named"])
OPTIONS = {"a.dls": {}, "shards": {"shard_size": 8000}}


def edition(number, size=3000):
    """All editions have the same length and first record, as after a few labels were fixed."""
    return [bytes(size), *(bytes([number, i]) * (size // 2) for i in range(5))]


def build(records, out, **options):
    options = {"overwrite": True, "quiet": True, "workers": 0, **OPTIONS[out.name], **options}
    dlstore.build(records, out, **options).close()


def found_at(out):
    """None for a set that is refused, which a single store never may be."""
    try:
        return list(ArenaDataset(out))
    except dlstore.FormatError:
        assert out.is_dir()
        return None


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def kill_at_each_step(hook, unsupported, out):
    faults, out, old, new = Faults(hook, unsupported), Path(out), edition(1), edition(2)
    changes = {"os.rename", "os.remove", "os.mkdir", "os.rmdir"}
    sys.addaudithook(lambda event, _: event in changes and faults.step(event.encode()))
    build(old, out)
    names, outcomes = names_in(out.parent), []
    for nth in itertools.count():
        child = in_child(lambda nth=nth: faults.arm(KILL, nth) or build(new, out))
        if (code := exit_code(child)) == 0:
            break
        assert code == -signal.SIGKILL
        outcomes.append(found_at(out))
        assert outcomes[-1] in (old, new, None), f"step {nth} left a mixture"
        build(old, out)
        assert (found_at(out), names_in(out.parent)) == (old, names), nth
    assert old in outcomes and new in outcomes and found_at(out) == new


@FILE_SYSTEMS
@pytest.mark.parametrize("out", OPTIONS)
def test_a_kill_at_each_step(fault_hook, unsupported, out, tmp_path):
    isolated(kill_at_each_step, fault_hook, unsupported, tmp_path / out)


def race_and_kill(hook, unsupported, out):
    Faults(hook, unsupported)
    out, delays = Path(out), random.Random(0)
    editions = [edition(number, 500_000) for number in range(3)]

    def build_forever(records):
        while True:
            build(records, out)

    build(editions[0], out)
    for _ in range(300 if IS_LONG else 15):
        children = [in_child(build_forever, records) for records in editions[1:]]
        for child in children:
            time.sleep(delays.uniform(0, 0.04))
            os.kill(child, signal.SIGKILL)
            assert exit_code(child) == -signal.SIGKILL
            assert found_at(out) in editions
    build(editions[0], out)
    assert names_in(out.parent) == [out.name]


@FILE_SYSTEMS
def test_racing_builds_that_are_killed_at_random(fault_hook, unsupported, tmp_path):
    isolated(race_and_kill, fault_hook, unsupported, tmp_path / "a.dls")


def test_a_set_has_one_builder_at_a_time(tmp_path):
    out = tmp_path / "shards"

    def with_a_rival(records):
        yield from records[:-1]
        with pytest.raises(OSError, match="another build"):
            build(edition(2), out)
        yield records[-1]

    build(with_a_rival(edition(1)), out)
    assert found_at(out) == edition(1)


def test_ctrl_c_while_a_set_is_replaced_keeps_all_new_shards(tmp_path, monkeypatch):
    out, replace = tmp_path / "shards", os.replace
    build(edition(1), out)
    monkeypatch.setattr(
        os, "replace", lambda *paths: replace(*paths) or signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        build(edition(2), out)
    assert found_at(out) is None
    for part in out.glob(".shard.building/*.part"):
        replace(part, out / f"shard-{int(part.stem):05}.dls")
    assert found_at(out) == edition(2)


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.dls")}


@pytest.mark.parametrize(("old_count", "new_count"), [(6, 6), (2, 6), (6, 2), (6, 4)])
def test_a_power_loss_while_a_set_is_replaced(tmp_path, monkeypatch, old_count, new_count):
    """Of the names that changed since the folder was last synced, any may have reached the disk."""
    out, old, new = tmp_path / "shards", edition(1)[:old_count], edition(2)[:new_count]
    build(iter(old), out)
    synced, sync = [contents_of(out)], os.fsync

    def record_sync(descriptor):
        if os.path.samestat(os.fstat(descriptor), out.stat()):
            synced.append(contents_of(out))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", record_sync)
    build(iter(new), out)
    assert synced[-1] == contents_of(out) and found_at(out) == new
    for before, after in itertools.pairwise(synced):
        names = sorted(before | after)
        for sides in itertools.product((before, after), repeat=len(names)):
            shutil.rmtree(out)
            out.mkdir()
            for name, side in zip(names, sides, strict=True):
                if name in side:
                    (out / name).write_bytes(side[name])
            assert names_in(out) and found_at(out) in (old, new, None)

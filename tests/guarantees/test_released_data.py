"""The stores, orders, saved states and pickles of every release stay valid.

A failure here means that users' runs would change. Fix the code: the records are never rewritten.
"""

import base64
import hashlib
import json
import pickle

import pytest

from tests.guarantees.released import cases, record
from tests.guarantees.released.datasets import GOLDEN, RELEASED, RELEASES, surroundings


@pytest.fixture(autouse=True)
def as_when_recorded():
    with surroundings():
        yield


def read(release, kind):
    return json.loads((RELEASED / release / f"{kind}.json").read_text())


def each_of(kind):
    entries = [
        pytest.param(name, recorded, id=f"{release}: {name}")
        for release in RELEASES
        for name, recorded in read(release, kind).items()
    ]
    return pytest.mark.parametrize(("name", "recorded"), entries)


@pytest.mark.parametrize("release", RELEASES)
def test_the_golden_stores_keep_their_bytes(release):
    lines = (RELEASED / release / "golden.sha256").read_text().splitlines()
    recorded = {name: digest for digest, name in map(str.split, lines)}
    found = {name: hashlib.sha256((GOLDEN / name).read_bytes()).hexdigest() for name in recorded}
    assert found and found == recorded


@each_of("orders")
def test_a_seed_gives_the_same_order_and_draws(name, recorded):
    assert cases.ORDERS[name]() == recorded


@each_of("states")
def test_a_saved_state_resumes_with_the_same_remainder(name, recorded):
    _, resume = cases.STATES[name]
    assert resume(recorded["state"]) == recorded["remainders"]


@pytest.mark.parametrize("release", RELEASES)
def test_a_saved_state_is_refused_for_other_records(release):
    recorded = read(release, "refusals")
    rivals = {name: cases.RIVALS[name]() for name in recorded}
    accepting = {
        name: [other for other, rival in rivals.items() if cases.accepts(rival, entry["state"])]
        for name, entry in recorded.items()
    }
    assert accepting == {name: entry["accepted only by"] for name, entry in recorded.items()}


@each_of("pickles")
def test_a_pickle_loads_and_works(name, recorded):
    _, use = cases.PICKLES[name]
    assert use(pickle.loads(base64.b64decode(recorded["pickle"]))) == recorded["gives"]


def test_a_release_is_not_recorded_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "RELEASED", tmp_path)
    monkeypatch.setattr("dlstore.__version__", "3.4.5")
    (tmp_path / "3.4").mkdir()
    with pytest.raises(SystemExit, match="never written again"):
        record.main()
    assert not any((tmp_path / "3.4").iterdir())

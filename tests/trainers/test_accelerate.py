"""On two ranks, Accelerate and the Hugging Face Trainer get from Loader what DataLoader gives."""

import pytest

from tests.sampling.helpers import flat
from tests.trainers.helpers import EVERY_RECORD, run_on_two_ranks


@pytest.fixture(scope="module")
def saw(tmp_path_factory):
    return run_on_two_ranks("accelerate_job.py", tmp_path_factory.mktemp("accelerate"))


@pytest.mark.parametrize(
    "case",
    ["in order", "drop_last", "a list", "a batch sampler", "split_batches", "uneven", "stream"],
)
def test_a_fixed_order_gives_the_very_same_batches_rows_and_syncs(saw, case):
    assert saw[f"Loader, {case}"] == saw[f"DataLoader, {case}"]
    assert saw[f"Loader, {case}"][0] != saw[f"Loader, {case}"][1]


@pytest.mark.parametrize("case", ["shuffled", "RandomSampler"])
def test_a_random_order_gives_each_record_once_though_the_ranks_are_seeded_apart(saw, case):
    for (first, second), (stock, _) in zip(
        saw[f"Loader, {case}"], saw[f"DataLoader, {case}"], strict=True
    ):
        assert sorted(first["gathered"]) == sorted(second["gathered"]) == EVERY_RECORD
        assert first["gathered"] != second["gathered"]
        assert (first["length"], first["syncs"]) == (stock["length"], stock["syncs"])
    assert saw[f"Loader, {case}: warnings"] == ["", ""]


def test_a_schedule_that_would_end_early_gets_a_warning_that_names_the_adapter(saw):
    assert all("group=accelerator" in text for text in saw["Loader, rates: warnings"])
    (rates, first), (_, second) = saw["adapted rates"]
    assert rates == saw["DataLoader, rates"][0][0] and rates[-1] == pytest.approx(0.1)
    assert sorted(first + second) == list(range(80))
    assert saw["adapted rates: warnings"] == ["", ""]


@pytest.mark.parametrize("order", ["in order", "shuffled", "RandomSampler", "buckets"])
@pytest.mark.parametrize("way", ["skipping", "saving"])
def test_a_resume_is_exact_with_its_ops_and_draws(saw, way, order):
    for straight, resumed in saw[f"{way}, {order}"]:
        assert straight == resumed and len(resumed) >= 3


@pytest.mark.parametrize(
    "case", ["Loader, buckets", "Loader, adapted buckets", "DataLoader, adapted buckets"]
)
def test_buckets_are_split_once_and_stay_whole(saw, case):
    for first, second in zip(*saw[case], strict=True):
        assert len(first) == len(second) and sorted(flat(first + second)) == EVERY_RECORD
        assert all(len({index % 3 for index in batch}) == 1 for batch in first + second)
    assert saw[case][0][0] != saw[case][0][1]


@pytest.mark.parametrize("case", ["odd", "even", "dropped alike", "dropped apart"])
def test_prepare_warns_just_where_the_ranks_batches_differ(saw, case):
    first, second = saw[f"keep, {case}"]
    assert (first != second) == (case in ("odd", "dropped apart"))
    assert ["uneven='keep'" in text for text in saw[f"keep, {case}: warnings"]] == [
        first != second
    ] * 2


def test_accelerate_may_not_rebuild_a_loader(saw):
    assert "Accelerator.prepare" in saw["rebuilt"][0]


def test_a_group_or_a_mesh_gives_the_split(saw):
    (first, error), (second, _) = saw["groups"]
    assert all(ours == samplers for ours, samplers in first + second)
    assert first[:2] == second[:2] and sorted(first[0][0]) == EVERY_RECORD
    for (ours, _), (theirs, _) in zip(first[2:], second[2:], strict=True):
        assert len(ours) == 19 and sorted({*ours, *theirs}) == EVERY_RECORD
    assert 'mesh["dp"]' in error


def test_ranks_that_would_split_their_own_shards_again_get_a_warning(saw):
    assert all("world_size=1" in text for text in saw["own shard: warnings"])
    for case in ("own shard, told", "own sampler, told"):
        assert sorted(flat(map(flat, saw[case]))) == list(range(36))
        assert saw[f"{case}: warnings"] == ["", ""]


@pytest.mark.parametrize("loader", ["Loader", "prepared", "Sampler"])
def test_the_trainer_sees_each_record_follows_its_schedule_and_resumes(saw, loader):
    ranks, resumed = saw[f"Trainer, {loader}"], saw[f"Trainer, {loader}, resumed"]
    epochs = [
        [i for rank in ranks for batch, _ in rank["seen"][at : at + 5] for i in batch]
        for at in (0, 5, 10)
    ]
    assert all(sorted(set(epoch)) == EVERY_RECORD and len(epoch) <= 40 for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 3
    assert ranks[0]["rates"] == saw["Trainer, stock"][0]["rates"] == resumed[0]["rates"]
    assert [rank["seen"][7:] for rank in ranks] == [rank["seen"] for rank in resumed]
    assert ranks[0]["rows"] == ranks[1]["rows"] == EVERY_RECORD

"""The tables that `make figures` writes into the manual."""

from benchmarks.pages.tables import race_row
from benchmarks.results import Result


def test_a_race_is_against_the_best_peer_that_does_the_whole_job():
    samples = {"dlstore": [100], "slow": [2], "fast": [10], "in part": [50]}
    race = Result("work", "samples/s", samples, headline="work")
    assert race_row(race) == ["work", "100/s", "in part, 50", "2x", "1x"]
    race.ratio("dlstore", "slow", target=20)
    race.ratio("dlstore", "fast", target=20)
    assert race_row(race) == ["work", "100/s", "fast, 10", "**10x**", "20x"]


def test_a_bound_on_a_ratio_to_zero_is_missed():
    result = Result("work", "ms", {"dlstore": [1], "peer": [0]})
    result.ratio("dlstore", "peer", at_most=1 / 3)
    assert str(result.verdicts[0]).endswith("the peer's is zero (target: at most 0.333x) MISSED")

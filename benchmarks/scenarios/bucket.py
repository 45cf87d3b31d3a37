"""Epochs from a simulated S3 bucket, against litdata, MosaicML Streaming and WebDataset."""

import random
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from benchmarks.bucket.race import Attempt, Race, check_epoch
from benchmarks.bucket.roster import SIDES
from benchmarks.bucket.rows import ROWS, Data
from benchmarks.bucket.trial import Epoch
from benchmarks.harness import Bench
from benchmarks.peers.entrants import serving
from benchmarks.results import Result

OURS = "dlstore"
ROUNDS = 3
LINK, SLOW_LINK = 400, 150  # MB/s
MOST_FETCHED = 1.1


def run(bench: Bench) -> None:
    bench.require("torchvision")
    bench.require("boto3")
    rows = [row for row in ROWS if row in bench.only] or ROWS
    sides = [side for side in SIDES if side.is_ours or side.module in bench.only]
    if not any(side.module in bench.only for side in SIDES):
        sides = SIDES
    with serving(bench, sides, "benchmarks.bucket.trial") as servers:
        table = Table(bench, Race(bench, servers))
        for row in rows:
            getattr(table, row)()


class Table:
    """A method for each of `ROWS`."""

    def __init__(self, bench: Bench, race: Race) -> None:
        self.bench, self.race = bench, race
        photos = bench.photos(bench.size(2000, quick=200))
        mean = statistics.mean(path.stat().st_size for path in photos.glob("*/*"))
        # The counts give every worker of every rank whole batches, or peers would drop or pad.
        self.large = Data("large", bench.size(17 * 2048, quick=3 * 2048), int(mean) + 8, photos)
        self.tiny = Data("small", bench.size(200 * 2048, quick=40 * 2048), 1000)
        self.sharded = Data("sharded", bench.size(8000, quick=1600), 110_000, None, 900_000)
        self.block_speed: Result | None = None

    def block(self) -> Result:
        title = "block shuffle"
        runs = self.race.run(title, self.large, one_epoch, rounds=ROUNDS, rate=rate)
        speed = self.block_speed = self.speed(title, self.large, runs)
        speed.figure("of the link", 100 * speed[OURS] / LINK, "%", at_least=90)
        if peers := [name for name in runs if name != OURS]:
            speed.ratio(OURS, *peers, target=1)
        self.costs(title, self.large, runs, most_fetched=MOST_FETCHED, most_cpu=1.5)
        return speed

    def full(self) -> None:
        title = f"full shuffle, a link of {SLOW_LINK} MB/s"
        runs = self.race.run(
            title, self.large, one_epoch, bucket={"link": SLOW_LINK}, shuffle="full"
        )
        speed = self.speed(title, self.large, runs)
        speed.figure("of the link", 100 * speed[OURS] / SLOW_LINK, "%", at_least=80)
        self.costs(title, self.large, runs, most_fetched=MOST_FETCHED)

    def faults(self) -> None:
        healthy, title = self.block_speed or self.block(), "block shuffle, 5% of requests fail"
        runs = self.race.run(
            title,
            self.large,
            one_epoch,
            rounds=ROUNDS,
            peers_once=True,
            bucket={"faults": 0.05},
            has_faults=True,
        )
        speed = self.speed(title, self.large, runs)
        speed.figure(
            "of its speed without faults", 100 * speed[OURS] / healthy[OURS], "%", at_least=50
        )
        self.fetched(title, self.large, runs)

    def ranks(self) -> None:
        def together(attempt: Attempt) -> Epoch:
            ranks, total = attempt.call("ranks"), attempt.bucket.stats()
            epoch = Epoch(
                [number for rank in ranks for number in rank.numbers],
                max(rank.seconds for rank in ranks),
                fetched=total["bytes"],
                is_cut_off=any(rank.is_cut_off for rank in ranks),
            )
            check_epoch(attempt.job, epoch)
            return epoch

        title = "four ranks that share a cache"
        runs = self.race.run(title, self.large, together, rounds=ROUNDS, rate=rate, ranks=4)
        self.speed(title, self.large, runs)
        self.fetched(title, self.large, runs, MOST_FETCHED)

    def reuse(self) -> None:
        def three_epochs(attempt: Attempt) -> list[Epoch]:
            epochs = attempt.epochs(2) + attempt.epochs()
            if any(epoch.is_cut_off for epoch in epochs):
                raise AssertionError(f"an epoch took over {attempt.job.seconds:g} s")
            return epochs

        title = "a cache that holds everything"
        runs = self.race.run(title, self.sharded, three_epochs, cache_share=2)
        for number, name in enumerate(("the first epoch", "a second epoch", "a second process")):
            most = (MOST_FETCHED, 0, None)[number]
            self.fetched(f"{title}, {name}", self.sharded, nth(runs, number), most)

    def selection(self) -> None:
        title, count = "a random selection of 1%", self.large.count
        chosen = tuple(random.Random(0).sample(range(count), count // 100))
        runs = self.race.run(title, self.large, one_epoch, shuffle="full", selection=chosen)
        self.report(f"{title}: time", "s", runs, attrgetter("seconds"))
        self.fetched(title, self.large, runs)

    def start(self) -> None:
        def first_batch(states: dict[Path, Any] | None, attempt: Attempt) -> Epoch:
            state, seen = None, []
            if states is not None:
                if attempt.job.folder not in states:
                    states[attempt.job.folder] = attempt.call("halfway")
                    attempt.empty_cache()
                state, seen = states[attempt.job.folder]
                if not state:
                    raise AssertionError("it has no state to resume from")
            epoch = attempt.call("first_batch", state)
            if set(seen) & set(epoch.numbers):
                raise AssertionError("a record came again after the resume")
            return epoch

        shards = self.sharded.count // (self.sharded.shard_bytes // self.sharded.record_bytes)
        for shuffle in ("block", "full"):
            for action, states in (("open", None), ("resume", {})):
                title = f"{action} {shards:,} shards and get a batch, {shuffle} shuffle"
                work = partial(first_batch, states)
                runs = self.race.run(title, self.sharded, work, rounds=ROUNDS, shuffle=shuffle)
                result = self.report(title, "s", runs, attrgetter("seconds"))
                result.figure(OURS, result[OURS], "s", at_most=1)

    def jpegs(self) -> None:
        def both(attempt: Attempt) -> list[Epoch]:
            local = replace(attempt, job=replace(attempt.job, is_local=True))
            return attempt.epochs() + local.epochs()

        runs = self.race.run(
            "the JPEG recipe",
            self.large,
            both,
            rounds=ROUNDS,
            peers_once=True,
            decodes=True,
            seconds=30,
        )
        remote, local = (
            self.report(f"the JPEG recipe, {place}", "images/s", nth(runs, number), rate)
            for number, place in enumerate(("from the bucket", "from local files"))
        )
        remote.headline = "JPEGs, cropped, flipped and normalized"
        for side in runs:
            share, target = 100 * remote[side] / local[side], 90 if side == OURS else None
            remote.figure(f"{side}, of its local rate", share, "%", at_least=target)

    def small(self) -> None:
        title = "1 kB records, block shuffle"
        runs = self.race.run(
            title, self.tiny, one_epoch, rounds=ROUNDS, rate=rate, batch_size=256, seconds=15
        )
        self.speed(title, self.tiny, runs)
        self.costs(title, self.tiny, runs)

    def speed(self, title: str, data: Data, runs: dict[str, list[Epoch]]) -> Result:
        def megabytes(epoch: Epoch) -> float:
            return rate(epoch) * data.record_bytes / 1e6

        result = self.report(f"{title}: speed", "MB/s", runs, megabytes)
        for side, epochs in runs.items():
            if cut := [epoch for epoch in epochs if epoch.is_cut_off]:
                share = len(cut[0].numbers) / data.count
                self.bench.notes.append(
                    f"{side} was cut off in '{title}' after {cut[0].seconds:g} s, at {share:.0%}"
                )
        result.headline = title
        result.settings = {side: self.race.settings[side] for side in runs}
        return result

    def fetched(
        self, title: str, data: Data, runs: dict[str, list[Epoch]], most: float | None = None
    ) -> None:
        def share(epoch: Epoch) -> float:
            return epoch.fetched / delivered(data, epoch)

        result = self.report(f"{title}: bytes fetched", "x the records", runs, share)
        if most is not None:
            result.figure(OURS, result[OURS], "x", at_most=most)

    def costs(
        self,
        title: str,
        data: Data,
        runs: dict[str, list[Epoch]],
        most_fetched: float | None = None,
        most_cpu: float | None = None,
    ) -> None:
        def cpu(epoch: Epoch) -> float:
            return epoch.cpu_seconds / delivered(data, epoch) * 1e9

        self.fetched(title, data, runs, most_fetched)
        result = self.report(f"{title}: CPU time", "s/GB", runs, cpu)
        if most_cpu:
            result.figure(OURS, result[OURS], "s/GB", at_most=most_cpu)
        self.report(f"{title}: requests", "requests", runs, attrgetter("requests"))
        self.report(f"{title}: open and get a batch", "s", runs, attrgetter("first_batch"))

    def report(
        self, title: str, unit: str, runs: dict[str, list[Epoch]], figure: Callable[[Epoch], float]
    ) -> Result:
        result = self.bench.result(title, unit)
        result.samples = {side: list(map(figure, epochs)) for side, epochs in runs.items()}
        return result


def one_epoch(attempt: Attempt) -> Epoch:
    return attempt.epochs()[0]


def nth(runs: dict[str, list[list[Epoch]]], number: int) -> dict[str, list[Epoch]]:
    return {side: [epochs[number] for epochs in runs[side]] for side in runs}


def rate(epoch: Epoch) -> float:
    return len(epoch.numbers) / epoch.seconds


def delivered(data: Data, epoch: Epoch) -> int:
    return len(epoch.numbers) * data.record_bytes

"""A Mix keeps its shares, and repeats and skips nothing, whatever changes."""

import json
import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchdata.stateful_dataloader import StatefulDataLoader

import dlstore
from dlstore import ArenaDataset, Loader, Mix, Sampler, TokenBatchSampler, ops
from tests.tokens.helpers import store_of

SIZES = {"a": 61, "b": 37, "c": 10, "d": 23}
WEIGHTS = {"a": 0.6, "b": 0.3, "c": 0.1}
SOURCES = {
    name: ArenaDataset.from_records({"id": 1000 * n + i} for i in range(size))
    for n, (name, size) in enumerate(SIZES.items())
}


def mix_of(weights=WEIGHTS, **options):
    return Mix({name: (SOURCES[name], weight) for name, weight in weights.items()}, **options)


def ids_of(batches):
    return [int(n) for batch in batches for n in batch["id"]]


def by_source(ids):
    return {name: [n % 1000 for n in ids if n // 1000 == at] for at, name in enumerate(SIZES)}


def assert_whole_rounds(ids):
    for name, found in by_source(ids).items():
        for start in range(0, len(found), SIZES[name]):
            assert len(set(part := found[start : start + SIZES[name]])) == len(part), name


def worst_stray(sources, weights):
    """Over all runs of consecutive samples."""
    shares = np.array(weights) / sum(weights)
    errors = np.cumsum((np.array(sources)[:, None] == np.arange(len(shares))) - shares, 0)
    return (np.maximum(errors.max(0), 0) - np.minimum(errors.min(0), 0)).max()


@settings(max_examples=40)
@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=40))
def test_any_run_is_within_a_few_of_its_share(weights):
    mix = Mix({str(n): (range(7), weight) for n, weight in enumerate(weights)})
    indices = np.array(list(islice(Sampler(mix, infinite=True), 5000)))
    assert worst_stray(indices // 7, weights) < 5


def test_each_source_is_shuffled_anew_and_used_up_first():
    loader = Loader(mix_of(), 10, shuffle=True, infinite=True)
    ids = ids_of(islice(loader, 100))
    assert_whole_rounds(ids)
    first, second = np.reshape(by_source(ids)["a"][:122], (2, 61)).tolist()
    assert sorted(first) != first != second
    counts = {name: len(found) / SIZES[name] for name, found in by_source(ids).items() if found}
    assert loader.source_epochs() == pytest.approx(counts)
    assert by_source(ids_of(Loader(mix_of(), 9)))["b"] == list(range(32))


def job(weights, ranks, size=1, state=None, mixing=(), **options):
    options = {"shuffle": True, "infinite": True, "seed": 5, "window": 8000} | options
    mix = mix_of(weights, **dict(mixing))
    loaders = [Loader(mix, size, rank=r, world_size=ranks, **options) for r in range(ranks)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def steps(iterators, count):
    """The ranks' samples by turns."""
    ids = [ids_of(islice(batches, count)) for batches in iterators]
    return [each[at] for at in range(len(ids[0])) for each in ids if at < len(each)]


def state_of(loaders):
    states = [loader.state_dict() for loader in loaders]
    assert all(state == states[0] for state in states)
    return states[0]


@pytest.mark.parametrize("infinite", [True, False])
def test_the_sequence_is_the_same_for_any_ranks_and_order_of_sources(infinite):
    def sequence(weights, ranks):
        loaders = job(weights, ranks, infinite=infinite)
        epochs = 1 if infinite else 4
        return [n for _ in range(epochs) for n in steps(map(iter, loaders), 420 // ranks)][:420]

    backwards = {"c": 1, "b": 3, "a": 6}
    assert sequence(WEIGHTS, 1) == sequence(WEIGHTS, 7) == sequence(backwards, 2)


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_no_rank_gets_just_one_source(shuffle):
    for loader in job({"a": 1, "b": 1}, 2, 400, shuffle=shuffle):
        assert 150 < len(by_source(ids_of(islice(loader, 1)))["a"]) < 250


weights_of_some = st.dictionaries(st.sampled_from("bcd"), st.integers(0, 9)).map(
    lambda w: {"a": 2} | w
)


@settings(max_examples=60)
@given(
    legs=st.lists(
        st.tuples(
            weights_of_some, st.integers(1, 4), st.integers(1, 5), st.integers(2, 9), st.booleans()
        ),
        min_size=1,
        max_size=5,
    ),
    shuffle=st.sampled_from([True, False]),
)
def test_nothing_is_repeated_or_skipped_through_any_changes(legs, shuffle):
    ids, state = [], None
    for weights, ranks, size, count, changes in legs:
        loaders = job(weights, ranks, size, state, shuffle=shuffle)
        iterators = list(map(iter, loaders))
        ids += steps(iterators, count)
        if changes:
            for loader in loaders:
                loader.set_weights({name: 10 - weight for name, weight in weights.items()})
            ids += steps(iterators, count)
        state = state_of(loaders)
    for name, found in by_source(ids).items():
        alone = Loader(mix_of({name: 1}), 1, shuffle, seed=5, infinite=True)
        assert found == by_source(ids_of(islice(alone, len(found))))[name]


@pytest.mark.parametrize("exhausted", ["repeat", "stop", "drop"])
@pytest.mark.parametrize("shuffle", [True, "block"])
@pytest.mark.parametrize("stop_at", [2, 5, 9, 13])
def test_a_resume_after_set_weights_is_exact(exhausted, shuffle, stop_at):
    def run(loaders, stop_at=None, step=0):
        ids = []
        while step < 30:
            iterators = list(map(iter, loaders))
            while step < 30 and (batch := steps(iterators, 1)):
                ids += batch
                if (step := step + 1) == 4:
                    for loader in loaders:
                        loader.set_weights({"a": 1, "b": 4, "c": 1})
                if step == stop_at:
                    return ids
        return ids

    options = {"mixing": {"exhausted": exhausted}, "shuffle": shuffle, "infinite": False}
    whole = run(job(WEIGHTS, 2, 6, **options))
    before = run(loaders := job(WEIGHTS, 2, 6, **options), stop_at)
    assert before + run(job(WEIGHTS, 2, 6, state_of(loaders), **options), step=stop_at) == whole


def test_a_block_shuffle_goes_on_with_other_ranks_and_weights():
    loaders = job({"a": 1, "b": 1}, 3, 2, shuffle="block")
    ids = steps(map(iter, loaders), 4)
    ids += steps(
        map(iter, job({"a": 3, "b": 1, "d": 1}, 2, 5, state_of(loaders), shuffle="block")), 30
    )
    for name in "abd":  # a source's last step is padded, to give every rank a record
        assert set(by_source(ids)[name][: SIZES[name] + 1]) == set(range(SIZES[name]))


@pytest.mark.parametrize("workers", [0, 2])
def test_new_weights_hold_from_the_next_batch(workers):
    options = {"num_workers": workers, "collate_fn": dlstore.collate if not workers else listed}
    loader = Loader(mix_of(), 5, shuffle=True, infinite=True, **options)
    batches = iter(loader)
    ids = ids_of(islice(batches, 3))
    for name in "cab":
        loader.set_weights(dict.fromkeys(WEIGHTS, 0) | {name: 1})
        ids += (new := ids_of(islice(batches, 4)))
        assert len(by_source(new)[name]) == 20
    assert_whole_rounds(ids)


def listed(samples):
    return {"id": [sample["id"] for sample in samples]}


def test_the_weights_that_a_loaded_state_gets():
    def shares(weights, told=None):
        (loader,) = job(weights, 1, 100)
        if told:
            loader.set_weights(told)
        loader.load_state_dict(state)
        return [round(len(found), -1) for found in by_source(ids_of(islice(loader, 1))).values()][
            :3
        ]

    (first,) = job(WEIGHTS, 1)
    ids_of(islice(first, 9))
    first.set_weights({"a": 0, "b": 1, "c": 1})
    state = first.state_dict()
    assert shares(WEIGHTS) == [0, 50, 50]
    assert shares({"a": 8, "b": 2, "c": 0}) == [80, 20, 0]
    assert shares(WEIGHTS, told=WEIGHTS) == [60, 30, 10]


@pytest.mark.parametrize("ranks", [1, 3])
def test_stop_and_drop(ranks):
    def epochs(exhausted):
        weights, mixing = {"a": 1, "b": 1, "c": 1, "d": 0}, {"exhausted": exhausted}
        loaders = job(weights, ranks, 4, mixing=mixing, infinite=False, uneven="keep")
        for _ in range(2):
            length = len(loaders[0])
            ids = steps(map(iter, loaders), 999)
            assert length == -(-len(ids[::ranks]) // 4) and len(set(ids)) == len(ids)
            yield [len(found) for found in by_source(ids).values()]

    assert list(epochs("drop")) == [[61, 37, 10, 0]] * 2
    for a, b, c, d in epochs("stop"):
        assert (c, d) == (10, 0) and 8 <= a <= 13 and 8 <= b <= 13


def test_an_endless_mixture_goes_on_from_pass_to_pass():
    (whole,), (parts,) = job(WEIGHTS, 1, 4), job(WEIGHTS, 1, 4)
    ids = []
    for epoch in range(3):
        parts.set_epoch(epoch)
        ids += ids_of(islice(parts, 7))
    assert ids + ids_of(islice(pickle.loads(pickle.dumps(parts)), 7)) == ids_of(islice(whole, 28))


def test_the_stock_loader_with_workers_that_draw_ahead():
    def start(state=None):
        sampler = Sampler(mix := mix_of(source_field="source"), seed=1, infinite=True)
        if state:
            sampler.load_state_dict(state)
        return sampler, iter(DataLoader(mix, 5, sampler=sampler, num_workers=1))

    sampler, batches = start()
    ids = ids_of(islice(batches, 3))
    sampler.set_weights({"a": 0, "b": 1, "c": 0})
    state, later = sampler.state_dict(consumed=15), list(islice(batches, 8))
    assert ids_of(islice(start(state)[1], 8)) == ids_of(later)
    assert later[-1]["source"].tolist() == [1] * 5 and later[0]["source"].tolist() != [1] * 5
    assert_whole_rounds(ids + ids_of(later))


def test_torchdatas_loader_resumes_it():
    def loader():
        return StatefulDataLoader(mix := mix_of(), 5, sampler=Sampler(mix, seed=1, infinite=True))

    batches = iter(first := loader())
    ids_of(islice(batches, 7))
    (second := loader()).load_state_dict(first.state_dict())
    assert ids_of(islice(second, 9)) == ids_of(islice(batches, 9))


def test_an_endless_mixture_resumes_by_its_epoch_and_counts_a_pass_of_one_batch():
    def epochs(loader, numbers, count):
        return [n for e in numbers for n in loader.set_epoch(e) or ids_of(islice(loader, count))]

    whole = ids_of(islice(job(WEIGHTS, 2, 10)[1], 30))
    late = job(WEIGHTS, 2, 10)[1]
    assert epochs(late, [2, 3], len(late)) == whole[20 * len(late) :][: 20 * len(late)]
    assert epochs(job(WEIGHTS, 2, 10)[1], range(5), 1) == whole[:50]


def test_ranks_that_appear_late(monkeypatch):
    loader = Loader(mix_of(), 3, shuffle=True, seed=5, infinite=True)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert ids_of(islice(loader, 9)) == ids_of(islice(job(WEIGHTS, 2, 3)[1], 9))


def test_packed_rows_local_and_remote_name_their_source(web):
    dlstore.build(store_of([40] * 50), web.root / "a.dls", quiet=True)
    remote = ArenaDataset(web.url + "a.dls").packed("input_ids", 16, strategy="best_fit")
    mix = Mix(
        {"x": (remote, 1), "y": (store_of([3] * 9).packed("input_ids", 16), 3)}, source_field="from"
    )
    for shuffle in (True, "block"):
        loader = Loader(mix, 40, shuffle, infinite=True, with_index=True, output="numpy")
        batch, indices = next(iter(loader))
        assert abs(Counter(mix.names[n] for n in batch["from"])["x"] - 10) <= 1
        for name, column in batch.items():
            assert np.array_equal(column, [mix[index][name] for index in indices])
    assert loader.stats()["cache_hits"] > 0


def test_photographs_with_ops_and_windows_and_other_datasets():
    def photos(shade):
        return ArenaDataset.from_records(
            (Image.new("RGB", (30, 20 + n), (shade,) * 3), n) for n in range(5)
        )

    mix = Mix({"dark": (photos(0), 1), "light": (photos(200), 1)}, source_field="source")
    ((images, _, sources),) = Loader(mix, 10, ops={0: [ops.CenterCrop(8)]}, output="numpy")
    assert images[:, 0, 0, 0].tolist() == (200 * sources).tolist() and sources.sum() == 5
    windows = {name: (store_of([50]).windows("input_ids", 5), 1) for name in "xy"}
    assert next(iter(Loader(Mix(windows), 4))).shape == (4, 5)
    values, sources = next(iter(Loader(Mix({"x": ([7], 1), "y": ([8], 1)}, source_field="s"), 2)))
    assert (values - sources).tolist() == [7, 7]


def test_a_skipped_record_is_replaced_from_a_source_that_is_on():
    def fails_at_three(sample):
        return 1 // (sample["id"] != 3) and sample

    broken = ArenaDataset(SOURCES["a"], transform=fails_at_three)
    with pytest.warns(UserWarning, match="skipped record 3"):
        ids = ids_of(Loader(Mix({"a": (broken, 1), "b": (SOURCES["b"], 0)}), 7, on_error="skip"))
    assert len(ids) == 98 and max(ids) < 1000 and 3 not in ids


@pytest.mark.parametrize(
    "use",
    [
        lambda mix: next(iter(DataLoader(mix, 2, shuffle=True))),
        lambda mix: Sampler(mix) and next(iter(DataLoader(mix, 2))),
        lambda mix: Loader(mix, sampler=range(5)),
        lambda mix: Loader(Subset(mix, [1])),
        lambda mix: Loader(ConcatDataset([mix])),
        lambda mix: TokenBatchSampler(mix, 9, np.ones(len(mix), int)),
        lambda mix: mix[:5],
        list,
    ],
)
def test_a_use_that_would_ignore_the_weights_is_refused(use):
    with pytest.raises(TypeError, match="give a Mix its weights"):
        use(mix_of())


def rows(dtype):
    return store_of([9]).packed("input_ids", 4, dtype=dtype)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Mix([SOURCES["a"]]), "takes a dict"),
        (lambda: Mix({"a": SOURCES["a"]}), "dataset, weight"),
        (lambda: Mix({"a": (mix_of(), 1)}), "is a Mix"),
        (lambda: mix_of({"a": -1}), "finite number from 0"),
        (lambda: mix_of({"a": float("nan")}), "finite number from 0"),
        (lambda: mix_of({"a": 0}), "above 0"),
        (lambda: Mix({"a": ([], 1)}), "is empty"),
        (lambda: mix_of(source_field="id"), "another source_field"),
        (lambda: Mix({"a": (SOURCES["a"], 1), "r": (rows(None), 1)}), "only one has"),
        (lambda: Mix({"a": (rows("uint16"), 1), "r": (rows(None), 1)}), "uint16 and uint32"),
        (lambda: Loader(mix_of(exhausted="stop"), infinite=True), "cannot be infinite"),
        (lambda: Loader(mix_of(), shuffle=True, weights="balanced"), "weights of its own"),
        (lambda: Loader(mix_of()).set_weights({"a": 1}), "one for each of"),
        (lambda: Loader(SOURCES["a"]).set_weights({"a": 1}), r"needs a dlstore\.Mix"),
        (
            lambda: job(WEIGHTS, 1, state=Loader(SOURCES["a"]).state_dict()),
            "not the state of a Mix",
        ),
        (lambda: job({"d": 1}, 1, state=state_of(job(WEIGHTS, 1))), "none of these sources"),
        (lambda: job(WEIGHTS, 1, state=state_of(job(WEIGHTS, 1, shuffle=False))), "shuffle=False"),
        (
            lambda: Sampler(Mix({"a": (SOURCES["b"], 1)})).load_state_dict(
                state_of(job(WEIGHTS, 1))
            ),
            "source 'a' is another dataset",
        ),
    ],
)
def test_bad_input(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_two_tokenizers_get_a_warning():
    sources = {
        name: (store_of([9], metadata={"tokenizer": name}).packed("input_ids", 4), 1)
        for name in "xy"
    }
    with pytest.warns(UserWarning, match="differ in 'tokenizer'"):
        Mix(sources)


def test_a_seed_gives_the_order_that_it_always_has():
    assert steps(map(iter, job(WEIGHTS, 1)), 12) == [
        1024,
        51,
        43,
        1023,
        28,
        25,
        2009,
        0,
        1007,
        60,
        53,
        1035,
    ]
    assert steps(map(iter, job(WEIGHTS, 2, shuffle="block")), 6) == [
        1033,
        1022,
        37,
        38,
        6,
        18,
        1025,
        1019,
        20,
        2,
        8,
        17,
    ]


OTHER = {"a": 1, "b": 4, "c": 1}


def assert_in_each_sources_own_order(ids):
    for name, found in by_source(ids).items():
        assert found == by_source(steps(map(iter, job({name: 1}, 1)), len(found)))[name]


@pytest.mark.parametrize("change", ["before the save", "new mixture", "after the load", "ranks"])
def test_naming_a_finished_epoch_after_a_change_does_not_replay_it(change):
    iterators = list(map(iter, loaders := job(WEIGHTS, 2, 6, infinite=False)))
    ids = []
    for weights in ({"a": 0, "b": 1, "c": 0}, WEIGHTS):
        ids += steps(iterators, 2)
        for loader in loaders:
            loader.set_weights(weights)
    ids += steps(iterators, 99)
    for loader in loaders if change == "before the save" else ():
        loader.set_weights(OTHER)
    weights, ranks = OTHER if change == "new mixture" else WEIGHTS, 3 if change == "ranks" else 2
    progress = loaders[0].source_epochs()
    loaders = job(weights, ranks, 6, state_of(loaders), infinite=False)
    for loader in loaders:
        loader.set_epoch(0)
        if change == "after the load":
            loader.set_weights(OTHER)
        assert not list(loader) and loader.source_epochs() == progress
        loader.set_epoch(1)
    ids += (later := steps(map(iter, loaders), 99))
    assert abs(len(by_source(later)["b"]) - (32 if change == "ranks" else 72)) < 3
    assert_in_each_sources_own_order(ids)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("resumes", [False, True])
def test_set_weights_after_a_loop_that_stopped_early(ranks, resumes):
    loaders = job(WEIGHTS, ranks, 3, infinite=False)
    ids = steps(map(iter, loaders), 5)
    for loader in loaders:
        loader.set_weights(OTHER)
    if resumes:
        loaders = job(WEIGHTS, ranks, 3, state_of(loaders), infinite=False)
    assert_in_each_sources_own_order(ids + steps(map(iter, loaders), 5))


@pytest.mark.parametrize("exhausted", ["repeat", "stop", "drop"])
@pytest.mark.parametrize("epoch", [0, 2])
def test_set_weights_when_the_stock_loader_has_drawn_the_whole_epoch(exhausted, epoch):
    first, second = (Sampler(mix_of(exhausted=exhausted), seed=1) for _ in range(2))
    first.set_epoch(epoch)
    drawn = list(first)
    first.set_weights(OTHER)
    second.load_state_dict(first.state_dict(consumed=len(drawn) - 8))
    assert list(second) == drawn[-8:]
    assert [list(second), list(second)] == [list(first), list(first)]


def test_a_first_peek_does_not_skip_an_epoch_of_the_sources():
    (loader,) = job(WEIGHTS, 1, 4, infinite=False)
    next(iter(loader))
    assert_in_each_sources_own_order(ids_of(loader))


def test_a_fresh_generator_does_not_reshuffle_sources_that_are_resumed():
    ids = steps(map(iter, loaders := job(WEIGHTS, 2, 3)), 5)
    loaders = job(WEIGHTS, 1, 3, state_of(loaders), seed=None, generator=torch.Generator())
    loaders[0].generator.manual_seed(1)
    assert_in_each_sources_own_order(ids + steps(map(iter, loaders), 9))


def test_the_current_weights_follow_changes_and_states():
    loader, sampler = Loader(mix_of(), 4, shuffle=True, seed=0), Sampler(mix_of(), seed=0)
    assert loader.source_weights() == sampler.source_weights() == WEIGHTS
    next(batches := iter(loader))
    loader.set_weights({"a": 1, "b": 0, "c": 3})
    next(batches)
    sampler.load_state_dict(loader.state_dict())
    assert loader.source_weights() == sampler.source_weights() == {"a": 0.25, "b": 0, "c": 0.75}

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, StackDataset, Subset

from dlstore import ArenaDataset, Loader, ops
from dlstore.loader.calling import Calling
from tests.views.helpers import pairs, plain

of = ArenaDataset.from_records
NESTINGS = {
    "concat": lambda ds: ConcatDataset([ds, Subset(ds, torch.tensor([-1, 0])), ds[:0]]),
    "stack": lambda ds: Subset(StackDataset(ds, ds[::-1]), [4, 0, 0, 2]),
    "named": lambda ds: StackDataset(a=ds + ds, b=Subset(ds + ds, range(9, -1, -1))),
    "stacks": lambda ds: ConcatDataset([StackDataset(ds, ds), StackDataset(ds[1:], ds[:-1])]),
}
GATHERED = {
    "number": lambda i: i / 2,
    "tuple": lambda i: (np.full(2, i, np.uint8), i > 2, str(i)),
    "dict": lambda i: {"a": np.float32(i), "b": {"c": (i, b"x" * i)}},
}
IN_PYTHON = {"list": lambda i: [i, -i], "mixed": lambda i: i if i % 2 else i / 2}


def assert_same_batches(ours, theirs):
    """The text shows containers and dtypes as well as values."""
    assert repr(list(ours)) == repr(list(theirs))


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("kind", GATHERED | IN_PYTHON)
def test_batches_are_those_of_default_collate(nesting, kind):
    ds = NESTINGS[nesting](of(map((GATHERED | IN_PYTHON)[kind], range(5))))
    samples = [ds[index] for index in range(len(ds))]
    assert_same_batches(Loader(ds, 3), DataLoader(samples, 3))


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("kind", GATHERED)
def test_no_sample_is_made(nesting, kind, monkeypatch):
    ds = NESTINGS[nesting](of(map(GATHERED[kind], range(5))))
    expected = list(DataLoader([ds[index] for index in range(len(ds))], 3))
    monkeypatch.delattr(Calling, "start")
    for wrapper in (Subset, ConcatDataset, StackDataset):
        monkeypatch.setattr(wrapper, "__getitem__", lambda *_: pytest.fail("a sample was made"))
    assert_same_batches(Loader(ds, 3), expected)


def test_what_default_collate_refuses_has_a_stores_structure():
    ds = of([(np.arange(i), i) for i in range(3)])
    assert plain(list(Loader(ds + ds[:1], 4))) == [([[], [0], [0, 1], []], [0, 1, 2, 0])]


def test_random_ops_draw_as_on_one_store(ds):
    options = {"ops": {"image": [ops.RandomCrop(4)]}, "shuffle": True, "seed": 1}
    wrapped = ConcatDataset([Subset(ds, range(30)), ds[30:50]])
    assert plain(list(Loader(wrapped, 8, **options))) == plain(list(Loader(ds[:50], 8, **options)))


def test_a_stack_takes_a_name_that_one_part_has_or_else_a_path():
    recipe, a, b = [ops.Concatenate()], pairs([1]), pairs([2])
    (batch,) = Loader(StackDataset(a, of([7])), ops={"image": recipe})
    assert plain(batch) == ((([1, 1], [0, 2]), [1]), [7])
    (batch,) = Loader(StackDataset(a=a, b=b), ops={("b", "image"): recipe})
    assert plain(batch) == {"a": ([[1, 1]], [1]), "b": (([2, 2], [0, 2]), [2])}
    with pytest.raises(ValueError, match=r"any of \(0, 'image'\), \(1, 'image'\)"):
        Loader(StackDataset(a, b), ops={"image": recipe})


def test_a_name_that_the_parts_put_in_different_places_is_refused():
    parts = [of([([1], [2])], names=names) for names in (("a", "b"), ("b", "a"))]
    with pytest.raises(ValueError, match="no field 'a'; the fields are 0, 1"):
        Loader(ConcatDataset(parts), ops={"a": [ops.Concatenate()]})


def test_each_part_keeps_its_own_transform_even_a_late_one():
    first, second = of([1]), of([2])
    loader = Loader(ConcatDataset([first, second, [3]]), 3)
    second.transform = lambda value: -value
    assert plain(list(loader)) == [[1, -2, 3]]
    with pytest.raises(ValueError, match="can have no transform"):
        Loader(first + second, ops=[ops.Concatenate()])


def test_a_subclass_of_a_wrapper_makes_its_own_samples():
    class Negated(ConcatDataset):
        def __getitem__(self, index):
            return -super().__getitem__(index)

    assert plain(list(Loader(Subset(Negated([of([1, 2])]), [1, 0]), 2))) == [[-2, -1]]


def test_a_stray_index_fails_only_when_it_is_drawn():
    ds = ConcatDataset([Subset(of([5, 6]), [1, 0, 9])])
    assert plain(list(Loader(ds, 2, sampler=[0, 1]))) == [[6, 5]]
    with pytest.raises(IndexError):
        list(Loader(ds, 2))


class Forwards:
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getattr__(self, name):
        return getattr(self.inner, name)


class AddsAHundred(Forwards):
    def __getitem__(self, index):
        return self.inner[index] + 100


@pytest.mark.parametrize("nest", [lambda ds: ds, lambda ds: Subset(ds, [2, 1]), StackDataset])
def test_a_wrapper_that_forwards_its_attributes_keeps_its_own_getitem(nest):
    ours, theirs = (
        next(iter(DataLoader(nest(AddsAHundred(d)), 2))) for d in (of(range(4)), range(4))
    )
    assert plain(ours) == plain(theirs)


def test_a_wrapper_without_a_getitem_gets_the_stores_samples():
    assert next(iter(DataLoader(Forwards(of(range(4))), 3))).tolist() == [0, 1, 2]

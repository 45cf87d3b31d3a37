import pytest

from dlstore import ArenaDataset
from tests.views.helpers import pairs


@pytest.mark.parametrize(
    ("count", "size", "seed", "second"),
    [
        (10, 3, 0, [0, 8, 9]),
        (10, 3, 1, [0, 4, 8]),
        (10, 0.25, 0, [0, 9]),
        (10, 0.001, 0, [0]),
        (1000, 0.005, -7, [121, 131, 295, 473, 908]),
        (70000, 4, 2**70, [21385, 25554, 68438, 68899]),
    ],
)
def test_the_draw_never_changes(count, size, seed, second):
    train, val = ArenaDataset.from_records(range(count)).split(size, seed=seed)
    assert list(val) == second
    assert list(train) == sorted(set(range(count)) - set(second))


def test_only_the_length_and_the_seed_decide():
    _, val = ArenaDataset.from_records(range(20)).split(5)
    _, other = ArenaDataset([pairs(range(100, 110)), pairs(range(110, 130))[:10]]).split(0.25)
    assert (other.targets - 100).tolist() == list(val)


def test_the_parts_keep_transforms_and_assigned_targets():
    ds = pairs(range(10), target_transform=str)
    ds.targets = [-i for i in range(10)]
    for part in ds.split(3):
        assert [label for _, label in part] == [str(-target) for target in part.targets]


@pytest.mark.parametrize("size", [0, 10, -1, 1.0, 0.0, 0.99, float("nan")])
def test_no_part_may_be_empty(size):
    with pytest.raises(ValueError, match=r"between 0 and 1|leave a part empty"):
        pairs(range(10)).split(size)


@pytest.mark.parametrize("size", [True, "0.1", [0.8, 0.2], None])
def test_a_size_is_one_number(size):
    with pytest.raises(TypeError, match="a share such as"):
        pairs(range(10)).split(size)

import numpy as np
import pytest
from PIL import Image

from dlstore import ArenaDataset, FormatError, Sampler
from tests.store.helpers import assert_same, write
from tests.views.helpers import pairs, plain, samples


def test_datasets_and_paths_follow_one_another(tmp_path):
    path = write(tmp_path / "a.dls", pairs([7, 8]))
    ds = ArenaDataset([pairs(range(4))[::-2], path, ArenaDataset.from_records([]), pairs([5])])
    assert samples(ds) == [([i, i], i) for i in (3, 1, 7, 8, 5)]
    assert ds.fields == ("image", "label")
    assert ds.targets.tolist() == [3, 1, 7, 8, 5]
    assert ds.source_index.tolist() == [3, 1, 0, 1, 0]
    assert samples(ds.windows("image", 3)) == [[3, 3, 1], [1, 7, 7], [8, 8, 5]]


def test_parts_of_other_types_are_listed_and_not_cast():
    ds = ArenaDataset([ArenaDataset.from_records([each]) for each in (2**62 + 1, 0.5)])
    assert_same(ds.column(), [2**62 + 1, 0.5])


def test_an_empty_part_does_not_change_the_batches():
    ds = pairs(range(2))
    both = ArenaDataset([ds[:0].with_columns(weight=[]), ds.with_columns(weight=[3, 4])])
    assert_same(both.batch([1, 0])[2], np.array([4, 3]))


def test_each_transform_that_is_passed_replaces_only_its_own_kind():
    ds = pairs([3], transform=sum, target_transform=str)
    assert ArenaDataset([ds, ds])[1] == (6, "3")
    assert ArenaDataset(ds, target_transform=float)[0] == (6, 3.0)
    assert ArenaDataset([ds, pairs([4], target_transform=str)], transform=len)[1] == (2, "4")
    assert ArenaDataset(ds, transforms=lambda image, label: (label, len(image)))[0] == (3, 2)
    with pytest.raises(ValueError, match="different transforms"):
        ArenaDataset([ds, pairs([4])])


def test_decode_carries_over_if_the_parts_agree():
    records = [(Image.new("RGB", (2, 2)), 0)]
    colour = ArenaDataset.from_records(records)
    grey = ArenaDataset.from_records(records, decode={0: "L"})
    assert [image.mode for image, _ in ArenaDataset([grey, grey])] == ["L", "L"]
    assert ArenaDataset([grey, colour], decode={0: "1"})[1][0].mode == "1"
    with pytest.raises(ValueError, match="differ in decode="):
        ArenaDataset([grey, colour])


def test_a_part_without_names_or_classes_takes_those_of_the_others():
    named = pairs([1], metadata={"classes": ["cat", "dog"]}).with_columns(weight=[5])
    bare = pairs([0], names=None).with_columns(weight=[6])
    for parts in ([named, bare], [bare, named]):
        ds = ArenaDataset(parts)
        assert (ds.fields, ds.classes) == (("image", "label", "weight"), ["cat", "dog"])


def test_fields_chosen_by_position_keep_their_names():
    ds = pairs([1])
    both = ArenaDataset([ArenaDataset(ds, fields=(1,)), ArenaDataset(ds, fields=("label",))])
    assert plain(both.column("label")) == [1, 1]
    with pytest.raises(FormatError, match="different field names"):
        ArenaDataset([ArenaDataset(ds, fields=(0, 1)), ArenaDataset(ds, fields=(1, 0))])


def test_different_names_or_classes_are_refused():
    with pytest.raises(FormatError, match=r"datasets 1 and 2 .* different field names"):
        ArenaDataset([pairs([0], names=None), pairs([0]), pairs([0], names=("label", "image"))])
    with pytest.raises(FormatError, match="different class lists"):
        ArenaDataset([pairs([0], metadata={"classes": list(each)}) for each in ("ab", "ba")])


def test_assigned_classes_count_like_stored_ones():
    first, second = pairs([0]), pairs([1])
    first.classes = ["cat", "dog"]
    assert ArenaDataset([second, first]).class_to_idx == {"cat": 0, "dog": 1}
    second.classes = ["dog", "cat"]
    with pytest.raises(FormatError, match="different class lists"):
        ArenaDataset([first, second])


def test_a_subclass_would_lose_its_getitem():
    class Own(ArenaDataset):
        def __getitem__(self, index):
            return 0

    with pytest.raises(TypeError, match="use ConcatDataset"):
        ArenaDataset([Own.from_records([1])])


def test_balanced_weights_follow_a_replaced_label():
    ds = ArenaDataset([pairs(range(500))] * 2).with_columns(label=np.arange(1000) < 10)
    drawn = np.array(list(Sampler(ds, seed=0, weights="balanced")))
    assert 0.4 < np.mean(drawn < 10) < 0.6

import itertools
import json

import numpy as np
import pytest
import torch

import dlstore
from dlstore import ArenaDataset, ImageFile, Loader, ops
from tests.ops.helpers import encode, photo
from tests.sources.reading import png, save
from tests.views.helpers import plain

of = ArenaDataset.from_records
CONCATENATE = [ops.Concatenate()]
LISTS = [list(range(i, i + i * 7 % 5)) for i in range(50)]


def one_batch(ds, recipe, **options):
    (batch,) = Loader(ds, len(ds), ops=recipe, **options)
    return batch


def concatenated(lists):
    return list(itertools.chain(*lists)), [0, *itertools.accumulate(map(len, lists))]


def padded(lists, side="right"):
    fills = [[-1] * (max(map(len, lists)) - len(each)) for each in lists]
    rows = zip(*((lists, fills) if side == "right" else (fills, lists)), strict=True)
    return [a + b for a, b in rows], list(map(len, lists))


@pytest.mark.parametrize(
    "stored_as", [list, lambda each: np.array(each, np.int16)], ids=["list", "array"]
)
@pytest.mark.parametrize("before", [[], [lambda array: array]], ids=["C", "callable"])
@pytest.mark.parametrize(
    ("recipe", "model"),
    [
        (CONCATENATE, concatenated),
        ([ops.PadSequence(-1)], padded),
        ([ops.PadSequence(-1, "left")], lambda lists: padded(lists, "left")),
        (
            [ops.Views(CONCATENATE, [ops.PadSequence(-1)])],
            lambda lists: [concatenated(lists), padded(lists)],
        ),
    ],
)
def test_batches_equal_their_lists(stored_as, before, recipe, model):
    loader = Loader(of(map(stored_as, LISTS)), 7, ops=before + recipe, threads=3)
    assert plain(list(loader)) == [model(LISTS[at : at + 7]) for at in range(0, 50, 7)]


@pytest.mark.parametrize(
    ("lists", "dtype"),
    [
        ([[True], []], torch.bool),
        ([[True], [2**62 + 1]], torch.int64),
        ([[], []], torch.int64),
        ([[1, 2]] * 100 + [[1, 0.5]] + [[1, 2]] * 100, torch.float64),
        ([[[1, 2]]] * 101 + [[[1, 2], [1, 0.5]]] + [[]] * 100, torch.float64),
    ],
)
def test_one_float_anywhere_makes_all_floats(lists, dtype):
    batch = one_batch(of(lists), CONCATENATE)
    assert (batch[0].dtype, plain(batch)) == (dtype, concatenated(lists))


def test_lists_stack_only_if_all_in_the_store_have_one_length():
    assert one_batch(of([[1, 2], [3, 4]]), [ops.ToDtype(torch.int8)]).shape == (2, 2)
    assert type(one_batch(of([[1, 2], [3, 4], [5]])[:2], [ops.ToDtype(torch.int8)])) is list


def test_token_lists_from_json_lines(tmp_path):
    source = save(tmp_path / "a.jsonl", "\n".join(json.dumps({"ids": ids}) for ids in LISTS))
    ds = dlstore.build(source, tmp_path / "a.dls", compression="lz4")
    assert plain(one_batch(ds, {"ids": [ops.PadSequence(-1)]})) == {"ids": padded(LISTS)}


def test_boxes_from_coco(tmp_path):
    boxes = [[[0, 0, 2, 2], [1, 0.5, 1, 2]], [], [[0, 1, 3, 1]]]
    for id in range(3):
        save(tmp_path / f"{id}.png", png(id))
    document = {
        "images": [{"id": id, "file_name": f"{id}.png"} for id in range(3)],
        "annotations": [
            {"image_id": id, "category_id": id + 1, "bbox": box}
            for id in range(3)
            for box in boxes[id]
        ],
        "categories": [{"id": id + 1, "name": str(id)} for id in range(3)],
    }
    ds = dlstore.build(save(tmp_path / "coco.json", json.dumps(document)), tmp_path / "a.dls")
    recipe = {("annotations", key): CONCATENATE for key in ("bbox", "category_id")}
    assert plain(one_batch(ds, recipe)["annotations"]) == {
        "bbox": concatenated(boxes),
        "category_id": concatenated([[1, 1], [], [3]]),
    }


def test_ragged_images_from_c_and_from_pillow_share_a_batch():
    formats = ["PNG", "BMP", "TIFF", "PNG"]
    images = [photo(3 + i, 9 - i, i) for i in range(4)]
    ds = of([(ImageFile(file), [1] * i) for i, file in enumerate(map(encode, images, formats))])
    flipped, ones = one_batch(ds, {0: [ops.RandomHorizontalFlip(1)], 1: CONCATENATE})
    assert plain(flipped) == [np.asarray(image)[:, ::-1].tolist() for image in images]
    assert plain(ones) == ([1] * 6, [0, 0, 1, 3, 6])


def test_a_batch_that_is_kept_never_changes_and_can_move_to_a_device():
    kept = list(Loader(of(LISTS), 1, ops=CONCATENATE))
    assert [values.tolist() for values, _ in kept] == LISTS
    values, offsets = one_batch(of(LISTS), CONCATENATE, device="meta")
    assert (values.is_meta, offsets.is_meta, len(offsets)) == (True, True, 51)


def test_a_collate_fn_gets_padded_samples_but_nothing_concatenated():
    ds = of([[1, 2], [3]])
    assert plain(one_batch(ds, [ops.PadSequence(-1)], collate_fn=list)) == [
        ([1, 2], 2),
        ([3, -1], 1),
    ]
    with pytest.raises(ValueError, match="takes no collate_fn"):
        one_batch(ds, CONCATENATE, collate_fn=list)


@pytest.mark.parametrize(
    ("records", "recipe", "message"),
    [
        ([[[1, 2]]] * 101 + [[[1, 2], [1]]] + [[]] * 100, CONCATENATE, "record 101: .* equal"),
        ([[1, "a"]], CONCATENATE, "equal lists of numbers$"),
        ([[2**63]], CONCATENATE, "equal lists of numbers$"),
        ([[1], None], CONCATENATE, "lack a value"),
        ([[1]], [ops.PadSequence(0.5)], "int64 cannot hold 0.5"),
        ([[1]], [ops.Concatenate(), abs], "must be the last op"),
        ([np.ones((1, 1)), np.ones((1, 2))], CONCATENATE, "only the first axis varies"),
        ([{"n": [{"a": 1}]}], {"n": CONCATENATE}, r"name both: ops=\{\('n', key\)"),
        ([{"n": [{"a": 1}, {}]}], {("n", "a"): CONCATENATE}, "each of its dicts must have the key"),
    ],
)
def test_what_does_not_fit_is_explained(records, recipe, message):
    with pytest.raises(ValueError, match=message):
        one_batch(of(records), recipe)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("multiple", [None, 1, 4, 7])
@pytest.mark.parametrize("before", [[], [lambda array: array]], ids=["C", "callable"])
def test_padding_to_a_multiple_with_a_mask(side, multiple, before):
    lists = [[5, -1, 7, 8], [], [9]]  # a token may equal the padding
    gaps = [(7 if multiple == 7 else 4) - len(each) for each in lists]

    def rows(fill, of_each):
        pairs = [(of_each(each), [fill] * gap) for each, gap in zip(lists, gaps, strict=True)]
        return [own + gap if side == "right" else gap + own for own, gap in pairs]

    op = ops.PadSequence(-1, side, pad_to_multiple_of=multiple)
    assert plain(one_batch(of(lists), [*before, op])) == (rows(-1, list), [4, 0, 1])
    op = ops.PadSequence(-1, side, pad_to_multiple_of=multiple, return_attention_mask=True)
    batch = one_batch(of(lists), [*before, op])
    assert plain(batch) == (rows(-1, list), rows(0, lambda each: [1] * len(each)))
    assert batch[1].dtype == torch.int64


@pytest.mark.parametrize(("lengths", "width"), [((3, 9), 16), ((0, 0), 0)])
def test_the_mask_has_only_the_padded_axis(lengths, width):
    op = ops.PadSequence(pad_to_multiple_of=8, return_attention_mask=True)
    ds = of([*(np.ones((n, 5), np.float32) for n in lengths), np.ones((1, 5), np.float32)])
    frames, mask = one_batch(ds[:2], [op])
    assert (frames.shape, mask.shape) == ((2, width, 5), (2, width))
    assert torch.equal(frames[..., 0], mask.float())


@pytest.mark.parametrize(
    "options",
    [{"pad_to_multiple_of": 0}, {"pad_to_multiple_of": 2.5}, {"return_attention_mask": "no"}],
)
def test_bad_padding_options(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ops.PadSequence(**options)

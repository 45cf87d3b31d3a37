"""MixUp and CutMix pair, draw and smooth as torchvision's and timm's do."""

import numpy as np
import pytest
import timm.data
import torch
from torchvision.transforms import v2

from dlstore import ArenaDataset, Loader, ops
from tests.vision.sides import have_one_distribution, seed_all

COUNT, HEIGHT, WIDTH = 4, 18, 26
#: Each image has a channel of its own, so a mixed one shows what it took from where.
IMAGES = np.eye(COUNT, dtype=np.float32)[:, None, None] * np.ones((HEIGHT, WIDTH, 1), np.float32)
BATCHES = 1200


def measures(images, labels):
    if labels.ndim == 1:  # torchvision leaves the labels of a batch that it does not mix
        labels = torch.eye(COUNT)[labels]
    images, labels = images.numpy(), labels.numpy()
    assert (images.dtype, labels.dtype) == (np.float32, np.float32)
    rows, columns = (np.flatnonzero((images[0, 0] < 1).any(axis)) for axis in (1, 0))
    box = [rows[0], len(rows), columns[0], len(columns)] if len(rows) else [-1] * 4
    shares = images.mean((2, 3))
    own = shares.diagonal()
    return np.round([*box, *shares.ravel(), *(labels - shares).ravel(), *(own - own[0])], 3)


def agree(mixer, compiled=None):
    seed_all()
    batch = torch.from_numpy(IMAGES).permute(0, 3, 1, 2), torch.arange(COUNT)
    theirs = [measures(*mixer(*map(torch.clone, batch))) for _ in range(BATCHES)]
    ds = ArenaDataset.from_records(zip(IMAGES, range(COUNT), strict=True))
    recipe = {0: [ops.ToTensor()], (0, 1): ops.compile(compiled or mixer, strict=True)}
    loader = Loader(ds[np.tile(range(COUNT), BATCHES)], COUNT, ops=recipe, seed=0)
    return have_one_distribution([measures(*each) for each in loader], theirs)


def test_torchvisions():
    mixers = [v2.MixUp(alpha=0.2, num_classes=COUNT), v2.CutMix(num_classes=COUNT)]
    assert all(map(agree, [*mixers, v2.RandomChoice(mixers), v2.RandomApply(mixers[:1], 0.3)]))
    assert not agree(mixers[0], ops.MixUp(alpha=0.4, num_classes=COUNT))


@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
@pytest.mark.parametrize(
    "options",
    [
        {"mixup_alpha": 0.8, "cutmix_alpha": 1.0},
        {"mixup_alpha": 0.3, "cutmix_alpha": 2.0, "prob": 0.6, "switch_prob": 0.8},
        {"mixup_alpha": 0, "cutmix_alpha": 1.0, "correct_lam": False, "label_smoothing": 0},
        {"mixup_alpha": 0, "cutmix_minmax": (0.2, 0.7), "label_smoothing": 0.3},
    ],
    ids=str,
)
def test_timms(mode, options):
    assert agree(timm.data.Mixup(mode=mode, num_classes=COUNT, **options))


@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
def test_timms_collating_mixer_gives_its_bytes(mode):
    def shares(images, labels):
        return np.round([*images.float().mean((2, 3)).flatten() / 255, *labels.flatten()], 3)

    seed_all()
    mixer = timm.data.FastCollateMixup(0.8, 1.0, mode=mode, num_classes=COUNT)
    images = (IMAGES * 255).astype(np.uint8)
    theirs = [
        shares(*mixer([(image.transpose(2, 0, 1).copy(), n) for n, image in enumerate(images)]))
        for _ in range(BATCHES)
    ]
    ds = ArenaDataset.from_records(zip(images, range(COUNT), strict=True))
    recipe = {0: [ops.PILToTensor()], (0, 1): ops.compile(mixer, strict=True)}
    loader = Loader(ds[np.tile(range(COUNT), BATCHES)], COUNT, ops=recipe, seed=0)
    assert have_one_distribution([shares(*each) for each in loader], theirs)


def test_a_mixer_without_an_op_is_refused():
    with pytest.raises(ValueError, match=r"FastCollateMixup has no op.*'half'"):
        ops.compile(timm.data.FastCollateMixup(mode="half"))


@pytest.mark.parametrize("kind", [timm.data.Mixup, timm.data.FastCollateMixup])
@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}], ids=str)
def test_each_pass_follows_mixup_enabled(kind, options):
    mixer = kind(50.0, num_classes=COUNT)
    mixer.mixup_enabled = False
    ds = ArenaDataset.from_records(zip(IMAGES, range(COUNT), strict=True))[[*range(COUNT)] * 3]
    recipe = {0: [np.copy], (0, 1): [ops.RandomApply(ops.compile(mixer), 1)]}
    loader = Loader(ds, COUNT, ops=recipe, **options)
    smooth = timm.data.mixup.mixup_target(torch.arange(COUNT), COUNT, 1, 0.1)
    for is_on in (False, True, False):
        mixer.mixup_enabled = is_on
        for images, labels in loader:
            assert np.array_equal(images, IMAGES) == torch.allclose(labels, smooth) != is_on
    with pytest.warns(UserWarning, match="mixup_enabled has changed during a pass"):
        for _, labels in loader:
            mixer.mixup_enabled = True
            assert torch.allclose(labels, smooth)

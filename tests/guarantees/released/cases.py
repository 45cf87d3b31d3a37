"""What a release records. Never change a case: add another.

Only public names are used here, so that the same code runs on every release.
"""

import hashlib
import itertools
import json
from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from torch.utils.data import BatchSampler, DistributedSampler, Subset

from dlstore import ArenaDataset, ImageFile, Loader, Sampler, TokenBatchSampler, ops
from tests.guarantees.released.datasets import DATASETS, LZ4, RAW, SHARDS, ids, scattered

SEED = 7


def plain(value):
    """As JSON data. Tensors and arrays are alike, as are tuples and lists."""
    if isinstance(value, Mapping):
        return [plain(value[key]) for key in sorted(value)]
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def summary(value):
    """The leading numbers, for whoever reads a failure, and a digest of everything."""
    text = json.dumps(plain(value))
    leading = text[:200].replace("[", "").replace("]", "").split(", ")[:6]
    return f"{' '.join(leading)} ... {hashlib.sha256(text.encode()).hexdigest()[:16]}"


def passes(source, count=2):
    """An infinite source is followed once, over the ends of two epochs."""
    found, limit = [], 2 * len(source) + 3
    while len(found) < count and limit not in map(len, found):
        found.append(list(itertools.islice(source, limit)))
    return found


def on_ranks(make, world_size):
    if world_size == 1:
        return [make()]
    return [make(rank=rank, world_size=world_size) for rank in range(world_size)]


# Each of these makes something to iterate over, from `rank`, `world_size` and `seed`.


def sampler(dataset, **options):
    return Sampler(DATASETS[dataset](), **options)


def loader(dataset, batch_size=4, **options):
    return Loader(DATASETS[dataset](), batch_size, threads=1, **options)


def weighted(dataset, **options):
    ds = DATASETS[dataset]()
    return Sampler(ds, weights=np.arange(len(ds)) % 5 * 0.3, **options)


def tokens(dataset, max_tokens=150, **options):
    ds = DATASETS[dataset]()
    return TokenBatchSampler(ds, max_tokens, 1 + np.arange(len(ds)) * 29 % 75, **options)


def tokens_by(field, **options):
    return TokenBatchSampler(ArenaDataset(RAW)[3:] + ArenaDataset(LZ4), 500, field, **options)


def loader_with_sampler(**options):
    return Loader(ids(), 4, sampler=weighted("store", **options), threads=1)


def loader_with_batch_sampler(**options):
    batches = BatchSampler(sampler("store", **options), 4, drop_last=True)
    return Loader(ids(), batch_sampler=batches, threads=1)


def loader_with_tokens(**options):
    return Loader(ids(), batch_sampler=tokens("store", **options), threads=1)


CROP = ops.RandomCrop(6, padding=2)
FLIP = ops.RandomHorizontalFlip()
# "nearest" shows the draws, and leaves the rounding of the other filters free.
RESIZED = partial(ops.RandomResizedCrop, interpolation="nearest")


def augmented(recipe=None, dataset=None, **options):
    ds = ArenaDataset(RAW, fields=["image", "mask"])[:30] if dataset is None else dataset()
    options = {"batch_size": 4, "threads": 2, **options}
    return Loader(ds, ops=recipe or {"image": [CROP, FLIP]}, **options)


def augmented_with(order, seed=None, **ranks):
    """`order` gives the Loader's arguments for a dataset."""
    ds = ArenaDataset(RAW, fields=["image"])[:30]
    return augmented(dataset=lambda: ds, **order(ds, seed, ranks))


def by_sampler(ds, seed, ranks):
    return {"sampler": Sampler(ds, seed=seed, **ranks)}


def by_tokens(ds, seed, ranks):
    batches = TokenBatchSampler(ds, 40, scattered(30, 11), seed=seed, **ranks)
    return {"batch_size": 1, "batch_sampler": batches}


def by_list(ds, seed, ranks):
    return {"sampler": scattered(30, 30), "seed": seed}


def by_lists(ds, seed, ranks):
    return {"batch_size": 1, "batch_sampler": [[3, 1], [4], [1, 5, 9], [2, 6], [5]], "seed": seed}


def by_torch(ds, seed, ranks):
    size, rank = ranks.get("world_size", 1), ranks.get("rank", 0)
    return {"sampler": DistributedSampler(ds, size, rank, shuffle=False), "seed": seed}


SHUFFLES = {
    "unshuffled": {"shuffle": False},
    "shuffled": {"shuffle": True},
    # Smaller than most of the stores, so that the size of their records counts.
    "block": {"shuffle": "block", "window": 9000},
}


def over_datasets():
    """Every dataset, with each class."""
    for name in DATASETS:
        yield f"Sampler, block: {name}", partial(sampler, name, **SHUFFLES["block"])
        yield f"Loader, shuffled: {name}", partial(loader, name, 32, shuffle=True)
        yield f"TokenBatchSampler: {name}", partial(tokens, name, 600)


def over_options():
    """Every option, on few datasets."""
    makers = {"Sampler": sampler, "Loader": loader, "weights": weighted, "tokens": tokens}
    endings = {
        "pad": {},
        "drop": {"uneven": "drop"},
        "keep": {"uneven": "keep"},
        "infinite": {"infinite": True},
        "infinite drop": {"infinite": True, "uneven": "drop"},
        "infinite keep": {"infinite": True, "uneven": "keep"},
    }
    for kind, mode, ending in itertools.product(makers, SHUFFLES, endings):
        if (kind, mode) in (("weights", "unshuffled"), ("tokens", "block")):
            continue
        if kind == "Sampler" or ending in ("pad", "drop", "keep", "infinite"):
            options = SHUFFLES[mode] | endings[ending]
            yield f"{kind}, {mode}, {ending}", partial(makers[kind], "slice", **options)
    windows = [("slice", 1), ("linked", 4000), ("store", "30KB"), ("range", "20MiB")]
    for name, window in [*windows, ("store", "1GiB")]:
        yield f"window {window}: {name}", partial(sampler, name, shuffle="block", window=window)
    for name in ("shards", "windows", "nested", "StackDataset"):
        yield f"Loader, block: {name}", partial(loader, name, 16, **SHUFFLES["block"])
    for mode in ("shuffled", "block"):
        for name in ("store", "nested"):
            options = SHUFFLES[mode] | {"weights": "balanced"}
            yield f"balanced, {mode}: {name}", partial(balanced, name, **options)
    yield "Loader, drop_last", partial(loader, "store", shuffle=True, drop_last=True)
    yield "Loader, Sampler", loader_with_sampler
    yield "Loader, BatchSampler", loader_with_batch_sampler
    yield "Loader, TokenBatchSampler", loader_with_tokens
    yield "tokens, max_batch_size", partial(tokens, "store", max_batch_size=3)
    yield "tokens, lengths of a field", partial(tokens_by, "tokens")
    yield "tokens, lengths in a field", partial(tokens_by, "id")


def balanced(dataset, **options):
    ds = ArenaDataset(RAW)
    if dataset == "nested":
        ds = Subset(ds[20:] + ArenaDataset(LZ4), scattered(70, 121))
    return Sampler(ds, **options)


RECIPES = {
    "RandomCrop": {"image": [ops.RandomCrop((5, 4))]},
    "RandomCrop, fill": {"image": [ops.RandomCrop(8, (1, 2, 3, 4), fill=(1, 2, 3))]},
    "RandomCrop, pad_if_needed": {"image": [ops.RandomCrop(12, pad_if_needed=True)]},
    **{
        f"RandomCrop, {mode}": {"image": [ops.RandomCrop(8, 3, padding_mode=mode)]}
        for mode in ("edge", "reflect", "symmetric")
    },
    "RandomResizedCrop": {"image": [RESIZED(6)]},
    "RandomResizedCrop, retries": {"image": [RESIZED((7, 5), (0.7, 1.0), (1.0, 3.0))]},
    "RandomHorizontalFlip": {"image": [FLIP]},
    "RandomVerticalFlip": {"image": [ops.RandomVerticalFlip(0.3)]},
    "after fixed ops": {"image": [ops.CenterCrop(7), ops.ToDtype(np.int16), CROP, FLIP]},
    "after ToTensor": {"mask": [ops.ToTensor(), CROP, FLIP]},
    "Views": {"image": [ops.Views([CROP, FLIP], [CROP, FLIP], [RESIZED(4)])]},
    "around Views": {"image": [CROP, ops.Views([FLIP], []), ops.RandomCrop(4)]},
    "joint fields": {("image", "mask"): [RESIZED(8), ops.RandomCrop(6, 2, fill={"mask": 9}), FLIP]},
    "joint Views": {("image", "mask"): [ops.Views([CROP], [CROP]), FLIP]},
    "separate fields": {"image": [CROP, FLIP], "mask": [CROP, FLIP]},
    "separate fields, swapped": {"mask": [CROP, FLIP], "image": [CROP, FLIP]},
    "before a callable": {"image": [CROP, FLIP, np.array]},
}


def over_recipes():
    for name, recipe in RECIPES.items():
        yield f"ops: {name}", partial(augmented, recipe, shuffle=True)


def over_draws():
    for mode, options in SHUFFLES.items():
        yield f"ops, {mode}", partial(augmented, **options)
    yield "ops, infinite", partial(augmented, shuffle=True, infinite=True)
    for order in (by_sampler, by_tokens, by_torch):
        yield f"ops, {order.__name__}", partial(augmented_with, order)
    datasets = {
        "Subset": lambda: Subset(ArenaDataset(SHARDS, fields=["image"]), scattered(29, 13)),
        "lz4": lambda: ArenaDataset(LZ4, fields=["image"]),
        "image files": lambda: ArenaDataset(["shuffled-folder.dls"] * 2),
    }
    for name, dataset in datasets.items():
        yield f"ops on {name}", partial(augmented, None, dataset, shuffle=True)
    patches = partial(ArenaDataset, ["lz4-chunks.dls"] * 4)
    yield "ops on patches", partial(augmented, {"x": [CROP, FLIP]}, patches, shuffle=True)
    bare = DATASETS["windows of images"]
    yield "ops on bare records", partial(augmented, [CROP, FLIP], bare, shuffle=True)


def over_lists():
    for order in (by_list, by_lists):
        yield f"ops, {order.__name__}", partial(augmented_with, order)


def order(make, seed=SEED, world_size=1, epochs=2):
    sources = on_ranks(partial(make, seed=seed), world_size)
    return summary([[*passes(source, epochs), len(source)] for source in sources])


def far_epoch(make, seed):
    source = make(seed=seed)
    source.set_epoch(1000)
    return summary(passes(source, 1))


def huge(shuffle):
    source = Sampler(range(10**10 + 19), shuffle, SEED, rank=5, world_size=8)
    return summary(list(itertools.islice(source, 500)))


def default_seeds(make):
    """One rank's comes from torch's seed too."""
    return [order(make, None, size, epochs=1) for size in (1, 2)]


def odd_seeds(make):
    return {str(seed): far_epoch(make, seed) for seed in (0, -1, 2**70, np.int64(SEED))}


#: Each gives JSON data that must never change.
ORDERS = {
    **{name: partial(order, make, None, epochs=1) for name, make in over_datasets()},
    **{name: partial(order, make, world_size=3) for name, make in over_options()},
    **{name: partial(order, make, world_size=2) for name, make in over_draws()},
    **{name: partial(order, make) for name, make in [*over_recipes(), *over_lists()]},
    "default seeds, Sampler": partial(default_seeds, partial(sampler, "store")),
    "default seeds, Loader": partial(default_seeds, partial(loader, "store", shuffle=True)),
    "default seeds, TokenBatchSampler": partial(default_seeds, partial(tokens, "store")),
    "default seeds, ops": partial(default_seeds, partial(augmented, shuffle=False)),
    "default seed, ops by_list": partial(order, partial(augmented_with, by_list), None),
    "odd seeds, Sampler": partial(odd_seeds, partial(sampler, "store")),
    "odd seeds, TokenBatchSampler": partial(odd_seeds, partial(tokens, "store")),
    "odd seeds, ops": partial(odd_seeds, partial(augmented, shuffle=True)),
    "huge, shuffled": partial(huge, True),
    "huge, block": partial(huge, "block"),
}


def state_after(source, steps):
    batches = iter(source)
    for _ in range(steps):
        next(batches)
    return json.loads(json.dumps(source.state_dict()))


def mid_epoch(make, world_size=2):
    source = on_ranks(partial(make, seed=SEED), world_size)[0]
    source.set_epoch(3)
    return state_after(source, max(len(source) // 3, 1))


def at_the_end(make):
    source = make(seed=SEED)
    return state_after(source, len(source))


def in_a_later_epoch(make):
    source = make(seed=SEED, rank=1, world_size=2, infinite=True)
    return state_after(source, 2 * len(source) + 5)


def resumed_before(make):
    source = make(rank=0, world_size=4)
    source.load_state_dict(mid_epoch(make))
    return state_after(source, 2)


def with_a_count(make):
    source = make(seed=SEED)
    state_after(source, 9)
    return source.state_dict(5)


def remainders(make, world_sizes, epochs, state):
    """No seed is given, since the state brings it."""
    found = {}
    for size in world_sizes:
        sources = on_ranks(make, size)
        for source in sources:
            source.load_state_dict(state)
        found[f"{size} ranks"] = summary([passes(source, epochs) for source in sources])
    return found


def resuming(make, save=mid_epoch, world_sizes=(2, 1), epochs=2):
    return partial(save, make), partial(remainders, make, world_sizes, epochs)


def special_states():
    makers = {
        "Sampler": partial(sampler, "slice"),
        "Sampler, block": partial(sampler, "slice", **SHUFFLES["block"]),
        "Loader": partial(loader, "slice", 3, shuffle=True),
        "tokens": partial(tokens, "store"),
    }
    for name, make in makers.items():
        yield f"{name}, at the end", resuming(make, at_the_end)
        yield f"{name}, resumed before", resuming(make, resumed_before, (4, 1), epochs=1)
        yield f"{name}, default seed", resuming(make, lambda make: state_after(make(), 3))
        endless = partial(make, infinite=True)
        yield f"{name}, in a later epoch", resuming(endless, in_a_later_epoch)
        if name != "Loader":
            yield f"{name}, with a count", resuming(make, with_a_count)
    larger = partial(loader, "slice", 7, shuffle=True)
    yield "Loader, other batch size", resuming(larger, lambda _: mid_epoch(makers["Loader"]))
    yield "Loader, from a Sampler", resuming(larger, lambda _: mid_epoch(makers["Sampler"]))


#: Each is a function that saves a state, and one that resumes from it.
STATES = {
    **{name: resuming(make, world_sizes=[1], epochs=1) for name, make in over_datasets()},
    **{name: resuming(make, world_sizes=(2, 3), epochs=1) for name, make in over_options()},
    **{name: resuming(make, epochs=1) for name, make in over_draws()},
    **{name: resuming(make, partial(mid_epoch, world_size=1), [1]) for name, make in over_lists()},
    **dict(special_states()),
}
# A foreign sampler's place holds only for as many ranks.
STATES["ops, by_torch"] = resuming(partial(augmented_with, by_torch), world_sizes=[2])

#: A state of each is offered to all the others.
RIVALS = {
    **{name: partial(sampler, name) for name in DATASETS},
    **{f"Loader: {name}": partial(loader, name, shuffle=True) for name in ("slice", "other slice")},
    **{f"tokens: {name}": partial(tokens, name) for name in ("slice", "other slice")},
    "other budget": partial(tokens, "slice", 160),
    "weights": partial(weighted, "store"),
    "other weights": partial(balanced, "store", weights="balanced"),
    "unshuffled": partial(sampler, "store", shuffle=False),
    "block": partial(sampler, "store", shuffle="block"),
    "other window": partial(sampler, "store", **SHUFFLES["block"]),
}


def accepts(source, state):
    try:
        source.load_state_dict(state)
    except ValueError:
        return False
    return True


def movable(name, **options):
    """A pickle holds an absolute path. This one leads to the working folder of whoever loads it."""
    return ArenaDataset(f"/proc/self/cwd/{name}", **options)


def use_dataset(ds):
    """The default seed stands for the identity that a saved state checks."""
    batch = ds.batch([2, 0]) if ds.transform is None else None
    return summary([list(ds), list(ds[1:3]), batch, ds.fields, Sampler(ds).seed])


def use_pictures(ds):
    return summary([(np.asarray(image), label) for image, label in ds])


def use_image_file(file):
    stored = ArenaDataset.from_records([file], decode=False)[0]
    return summary([list(file.data[:99]), list(bytes(stored)[:99]), len(file.data)])


def use_ops(recipe):
    return summary(passes(augmented(recipe, shuffle=True, seed=SEED), 1))


def fixed_ops():
    """The numbers are powers of two, so that no rounding is recorded."""
    shared = [ops.Resize(6, "nearest", max_size=7), ops.CenterCrop((5, 4))]
    floats = [ops.ToDtype({"image": torch.float32}), ops.ToTensor(fields=["image"])]
    return {("image", "mask"): [*shared, *floats, ops.Normalize(0.5, 0.25, fields=["image"])]}


def use_padding(recipe):
    ds = ArenaDataset(RAW, fields=["tokens"])[:9]
    return summary(list(Loader(ds, 4, ops={"tokens": recipe}, threads=1)))


#: Each is a function that makes an object to pickle, and one that uses the object.
PICKLES = {
    "store": (lambda: movable(RAW), use_dataset),
    "shards": (lambda: movable(SHARDS), use_dataset),
    "options": (lambda: movable(LZ4, writable=True, verify=False, io="read"), use_dataset),
    "slice": (lambda: movable(RAW)[90:10:-2], use_dataset),
    "index list": (lambda: movable(RAW)[scattered(20, 13)], use_dataset),
    "fields": (lambda: movable(RAW, fields=["mask", "id"]), use_dataset),
    "transform": (lambda: movable(RAW, transform=str, fields=["id", "label"]), use_dataset),
    "windows": (lambda: movable(RAW).windows("tokens", 32, 20), use_dataset),
    "selected windows": (lambda: movable(RAW)[[9, 2, 5]].windows("tokens", 8)[1:], use_dataset),
    "decode": (lambda: movable("shuffled-folder.dls", decode={"image": "RGBA"}), use_pictures),
    "ImageFile of bytes": (lambda: ImageFile(b"P5 2 1 255\n\1\2"), use_image_file),
    # Any file will do, since nothing decodes it.
    "ImageFile of a path": (lambda: ImageFile("linked.dls"), use_image_file),
    "fixed ops": (fixed_ops, use_ops),
    "PadSequence": (lambda: [ops.PadSequence(9, "left")], use_padding),
    **{
        name: (RECIPES[name].copy, use_ops)
        for name in ("RandomCrop, edge", "RandomVerticalFlip", "Views", "joint fields")
    },
}

import numpy as np

from dlstore import ArenaDataset


def plain(value):
    """With lists and Python's numbers in place of arrays and tensors."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def samples(dataset):
    return [plain(dataset[index]) for index in range(len(dataset))]


def pairs(ids, **options):
    """Records of (image, label), in which both hold the id."""
    options.setdefault("names", ("image", "label"))
    return ArenaDataset.from_records([(np.full(2, i), i) for i in ids], **options)

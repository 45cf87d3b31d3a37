import multiprocessing

import numpy as np
import pytest

from dlstore import ArenaDataset, Writer

COUNT = 1000


@pytest.fixture(scope="session")
def images():
    return np.random.default_rng(0).integers(0, 256, (COUNT, 12, 10), np.uint8)


@pytest.fixture(scope="session")
def store_path(tmp_path_factory, images):
    """Records of (image, label), in which the label is the record's index."""
    path = tmp_path_factory.mktemp("loading") / "digits.dls"
    with Writer(path, names=("image", "label")) as writer:
        writer.extend((image, index) for index, image in enumerate(images))
    return path


@pytest.fixture
def ds(store_path):
    return ArenaDataset(store_path)


@pytest.fixture(autouse=True, scope="module")
def forked_workers():
    """Most tests give workers local functions, and Python 3.14 would have them pickled."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)

import itertools

import pytest

from dlstore import ArenaDataset
from tests.store.helpers import write


@pytest.fixture(params=[None, "lz4"], ids=["raw", "lz4"], scope="session")
def compression(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.dls"


@pytest.fixture
def dataset_of(tmp_path):
    """Writes records to a new store and opens it."""
    numbers = itertools.count()

    def dataset_of(records, *, compression=None, names=None, **options):
        path = tmp_path / f"store-{next(numbers)}.dls"
        return ArenaDataset(write(path, records, compression=compression, names=names), **options)

    return dataset_of

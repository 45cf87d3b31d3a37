"""zarr-python 2, which `make test-zarr2` puts before the tests' own release."""

import numcodecs
import numpy as np
import pytest
import zarr

from dlstore import SourceError
from tests.building.helpers import build

X = np.arange(60, dtype=">f4").reshape(5, 4, 3)


@pytest.mark.parametrize("name", ["a.zarr", "a.zarr.zip"])
def test_a_group_is_read(tmp_path, name):
    assert zarr.__version__.startswith("2.")
    zarr.save(str(tmp_path / name), x=X, label=np.arange(5))
    ds = build(tmp_path / name, tmp_path / "a.dls")
    assert [(r["x"].tolist(), r["label"]) for r in ds] == list(
        zip(X.tolist(), range(5), strict=True)
    )


def test_pickles_are_refused(tmp_path):
    zarr.open_array(
        tmp_path / "a.zarr", "w", shape=3, dtype=object, object_codec=numcodecs.Pickle()
    )
    with pytest.raises(SourceError, match="is pickled"):
        build(tmp_path / "a.zarr", tmp_path / "a.dls")

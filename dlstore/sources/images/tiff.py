"""TIFF files that Pillow has no mode for, such as a satellite's, which become arrays."""

from __future__ import annotations

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.sources import require
from dlstore.sources.images.content import image_header
from dlstore.sources.limits import ROW

_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
TIFF_SUFFIXES = ".tif", ".tiff"
_BANDS_TAG = 277


def is_beyond_pillow(file: bytes | str) -> bool:
    """Whether it is a TIFF that Pillow refuses, or that it would leave bands out of.

    Of a path, only the header is read, and only if it is named as a TIFF.
    """
    if not (
        file.lower().endswith(TIFF_SUFFIXES) if isinstance(file, str) else file[:4] in _SIGNATURES
    ):
        return False
    with image_header(file) as image:
        if not image:
            return True
        bands: int = vars(image).get("tag_v2", {}).get(_BANDS_TAG, 1)
        # A fourth band beside RGB is padding more often than it is data.
        return bands > len(image.getbands()) and (bands, image.mode) != (4, "RGB")


def as_tiff(values: NDArray[Any]) -> bytes:
    """A file from which `parse_tiff` gives the values again."""
    buffer, layout = io.BytesIO(), "contig" if values.ndim > 2 else None
    tifffile = require("tifffile")
    tifffile.imwrite(buffer, values, photometric="minisblack", planarconfig=layout)
    return buffer.getvalue()


def parse_tiff(data: bytes) -> NDArray[Any]:
    """Any pages, then height, width and bands."""
    tifffile = require("tifffile")
    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            series = file.series[0]
            ROW.check("its array", series.nbytes)
            # tifffile would fill the missing ones with zeros.
            if (needed := math.prod(series.keyframe.chunked)) > len(series.keyframe.dataoffsets):
                raise ValueError(f"it lacks some of its {needed:,} strips or tiles")
            values: NDArray[Any] = series.asarray(maxworkers=1)
    except Exception as error:
        remedy = "; run: pip install imagecodecs" * ("imagecodecs" in str(error))
        raise ValueError(f"the TIFF image cannot be decoded: {error}{remedy}") from error
    return np.moveaxis(values, series.axes.index("S"), -1) if "S" in series.axes else values

"""What the sources that let the user name an image field take that field for."""

from __future__ import annotations

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL import Image

_MASK_NAME = re.compile(
    r"(?<![a-z])(mask|label(map)?|seg(map|mentation)?|semantic|instance|panoptic|ann(otation)?"
    r"|trimap|depth|target|gt)s?(?![a-z])"
)

# Before it refuses a many-band TIFF, Pillow logs an error: a line on stderr for each file.
logging.getLogger("PIL.TiffImagePlugin").addFilter(
    lambda record: not str(record.msg).startswith("More samples per pixel")
)


def is_mask_name(field: str) -> bool:
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", field)  # as in labelIds
    return _MASK_NAME.search(words.lower()) is not None


def mask_note(field: object) -> str:
    return f"{field!r} is taken for a mask; if it holds photographs, pass --kinds {field}=image."


@contextmanager
def image_header(file: str | bytes) -> Iterator[Image.Image | None]:
    """Pillow's image, not decoded. None for a bad file, which the build's own check describes."""
    from PIL import Image

    try:
        image = Image.open(file if isinstance(file, str) else io.BytesIO(file))
    except Exception:
        yield None
    else:
        with image:
            yield image

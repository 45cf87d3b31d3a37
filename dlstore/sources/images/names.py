"""What the name of a field or a folder says of its images: photographs, or masks."""

from __future__ import annotations

import re

_MASK_NAME = re.compile(
    r"(?<![a-z])(mask|label(map)?|seg(map|mentation)?|semantic|instance|panoptic|ann(otation)?"
    r"|trimap|depth|target|gt)s?(?![a-z])"
)
#: The stems of those names that count inside a longer word too, where doubt is enough.
_MASK_STEM = re.compile(r"(?i)mask|label|target|annot|depth|panoptic|(?<![a-z])(seg|gt(?![a-z]))")
IMAGES_NAME = re.compile(
    r"(?i)(?<![a-z])(jpe?g|png|left)?(images?|imgs?|photos?|rgb)(tr)?(?![a-z])"
)


def is_mask_name(field: str) -> bool:
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", field)  # as in labelIds
    return _MASK_NAME.search(words.lower()) is not None


def may_be_mask_name(field: str, is_jpeg: bool) -> bool:
    """True for more names than `is_mask_name`, but not for photographs in `instance_images`."""
    is_photograph = is_jpeg and IMAGES_NAME.search(field)
    return bool(_MASK_STEM.search(field) or (is_mask_name(field) and not is_photograph))


def mask_note(field: object) -> str:
    return f"{field!r} is taken for a mask; if it holds photographs, pass --kinds {field}=image."


def is_mask_folder(name: str) -> bool:
    return is_mask_name(name) or bool(re.search(r"(?i)ground.?truth|manual", name))

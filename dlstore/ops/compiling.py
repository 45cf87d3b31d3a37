"""`ops.compile`. Objects are known by their class's name, so that no library is imported."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from dlstore.ops import from_timm, from_torchvision
from dlstore.ops.base import Op
from dlstore.ops.choices import RandomApply, RandomChoice, check_item
from dlstore.ops.foreign import MIXERS, Form, HasNoOp, family_of, name_of
from dlstore.ops.structure import Views
from dlstore.ops.tv_tensors import AsTvTensors, is_v2
from dlstore.ops.values import PILToTensor, ToPILImage, ToTensor

_LISTS = ("Compose", "torch.Sequential")
_MAKE_TENSORS = ("ToTensor", "PILToTensor", "ToImage", *from_timm.MAKE_TENSORS)
_GIVE_SEVERAL = ("FiveCrop", "TenCrop")
_NEED_TENSORS = ("Normalize", "ToDtype", "ConvertImageDtype", "timm.RandomErasing")
_PRESETS = ("ImageClassification", "ObjectDetection")
_OTHER_PRESETS = ("SemanticSegmentation", "VideoClassification", "OpticalFlow")
#: Those that run the user's code, or change the form in a way that is not followed here.
_OPAQUE = (
    *("", "Lambda", "RandomApply", "RandomChoice", "RandomOrder", "timm.Patchify"),
    *("ToDtype", "ConvertImageDtype", "ToPILImage", *_LISTS, *_MAKE_TENSORS),
    *(*_PRESETS, *_OTHER_PRESETS),
)


def compile(transform: Any, *, strict: bool = False) -> list[Any]:
    """The ops that do what a torchvision or timm transform does, or a list of such transforms.

    What has no op stays in the list as a callable. With `strict`, that is a ValueError.
    """
    items = list(_flatten(transform))
    compiler = _Compiler(Form.PIL)
    ops = compiler.compile(_with_tensor_input(items))
    own = [op for op in ops if not isinstance(op, Op) and not is_v2(op)]
    if own and is_v2(transform):
        ops.insert(next(at for at, op in enumerate(ops) if op is own[0]), AsTvTensors())
    if strict and compiler.left:
        reasons = "".join(f"\n  {_shortened(item)}: {why}" for item, why in compiler.left)
        raise ValueError(f"these would stay Python callables, which strict=True refuses:{reasons}")
    return ops


def _shortened(item: object) -> str:
    text = " ".join(repr(item).split())
    return text if len(text) <= 200 else f"{text[:200]}..."


def _flatten(transform: Any) -> Iterator[Any]:
    name = name_of(transform)
    if name in _LISTS or isinstance(transform, list | tuple):
        for item in transform.transforms if name == "Compose" else transform:
            yield from _flatten(item)
    elif name in _PRESETS and (parts := from_torchvision.parts_of(transform)):
        yield from parts
    elif name not in ("Identity", "torch.Identity", "ToPureTensor"):
        check_item(transform)
        yield transform


def _makes_tensor(item: Any) -> bool:
    """A subclass may do more, but it is still given an image."""
    return isinstance(item, ToTensor | PILToTensor) or family_of(item) in _MAKE_TENSORS


def _with_tensor_input(items: list[Any]) -> list[Any]:
    """A list that normalizes without making a tensor was written for a dataset of tensors."""
    start = 0
    for at, item in enumerate(items):
        is_settled = family_of(item) in ("ToPILImage", *_GIVE_SEVERAL)
        if is_settled or _makes_tensor(item) or isinstance(item, Views):
            break
        if name_of(item) in _NEED_TENSORS:
            return [*items[:start], PILToTensor(), *items[start:]]
        if not isinstance(item, Op) and name_of(item) in _OPAQUE and not _is_choice_of_known(item):
            start = at + 1  # it may be what makes the tensor
    return items


def _is_choice_of_known(item: Any) -> bool:
    return name_of(item) in ("RandomApply", "RandomChoice") and all(
        name_of(each) not in _OPAQUE or _is_choice_of_known(each)
        for each in _flatten(list(item.transforms))
    )


class _Compiler:
    """Follows the form that the image would have, since a transform's meaning depends on it."""

    def __init__(self, form: Form) -> None:
        self.form = form
        #: What stays a callable, and why.
        self.left: list[tuple[Any, str]] = []

    def compile(self, items: Sequence[Any]) -> list[Any]:
        ops: list[Any] = []
        for at, item in enumerate(items):
            try:
                made = self._lower(item)
            except Exception as error:  # another release may keep its arguments otherwise
                is_ours = isinstance(error, HasNoOp | TypeError | ValueError)
                why = str(error) if is_ours else f"its attributes are not the known ones: {error!r}"
                if name_of(item) in MIXERS:
                    raise ValueError(
                        f"this {type(item).__name__} has no op, so call it in your loop: {why}"
                    ) from None
                self.left.append((item, why))
                ops += [ToPILImage()] * self._needs_pil(item, ops) + [item]
                self.form = self._form_after(item, items[at + 1 :])
            else:
                ops += made
                for op in made:
                    self.form = self.form.after(op)
        return ops

    def _needs_pil(self, item: Any, ops: list[Any]) -> bool:
        """A stored array would reach it as NumPy's, which torchvision's v2 passes over."""
        if self.form is not Form.PIL or _makes_tensor(item):
            return False
        if ops:
            return isinstance(ops[-1], Op) and not isinstance(ops[-1], ToPILImage | Views)
        return family_of(item) not in ("", "Lambda", "ToPILImage", "VideoClassification", *MIXERS)

    def _form_after(self, item: Any, rest: Sequence[Any]) -> Form:
        name = name_of(item)
        if family_of(item) in _GIVE_SEVERAL or self.form is Form.SEVERAL:
            return Form.SEVERAL
        if name not in _OPAQUE or _is_choice_of_known(item):
            return self.form
        later = next((e for e in rest if _makes_tensor(e) or name_of(e) == "ToPILImage"), None)
        # ToImage and its like take tensors too.
        takes_only_images = isinstance(later, ToTensor) or name_of(later) in (
            *("ToTensor", "PILToTensor", *from_timm.MAKE_TENSORS),
        )
        is_still_pil = self.form is Form.PIL and name_of(later) == "ToImage"
        return Form.PIL if takes_only_images or is_still_pil else Form.UNKNOWN

    def _lower(self, item: Any) -> list[Any]:
        name = name_of(item)
        if isinstance(item, Op):
            return [item]
        if self.form is Form.SEVERAL:
            raise HasNoOp("it follows a transform that gives several images")
        if name in ("RandomApply", "RandomChoice"):
            return [self._choice(item, name)]
        if name.startswith("timm."):
            return from_timm.lower(name, item, self.form)
        if name:
            return from_torchvision.lower(name, item, self.form)
        if known := family_of(item):
            raise HasNoOp(f"a subclass of {known}, or a changed one, may do something else")
        raise HasNoOp("it is not one of torchvision's or timm's transforms")

    def _choice(self, item: Any, name: str) -> Op:
        given = list(item.transforms)
        options = []
        for option in [given] if name == "RandomApply" else given:
            inner = _Compiler(self.form)
            options.append(inner.compile(list(_flatten(option))))
            for left, why in inner.left:
                raise HasNoOp(f"it holds {_shortened(left)}, and {why}")
            if inner.form is not self.form:
                raise HasNoOp("it changes the image's type by chance")
        if name == "RandomApply":
            return RandomApply(options[0], item.p)
        return RandomChoice([each[0] if len(each) == 1 else each for each in options], item.p)

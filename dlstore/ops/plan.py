"""Sorts lists of ops into the chains that C runs, and the stages that follow for each batch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dlstore.ops import guards
from dlstore.ops.base import MisfitError, Op, Source, describe
from dlstore.ops.callables import check_callable, is_geometric, runs_in_c
from dlstore.ops.chain import Chain
from dlstore.ops.choices import check_item, leaves
from dlstore.ops.flips import ExifTranspose
from dlstore.ops.images import is_exif_transpose
from dlstore.ops.mixed_batches import Mixing
from dlstore.ops.mixing import Mixer
from dlstore.ops.structure import Batched, BatchOp, ChannelsLast, PadToBatch, Views
from dlstore.ops.tv_tensors import AsTvTensors, Typed
from dlstore.store.schema import Schema

#: Ops pass over these beside an array or an image, as torchvision's do over labels and captions.
_PLAIN_KINDS = ("bool", "int", "float", "scalar", "str")


class Field(NamedTuple):
    name: Hashable
    schema: Schema
    #: Before any op; or else why ops do not take it.
    start: Chain | MisfitError


@dataclass(eq=False)
class Track:
    """One view of one field. It is in C for as long as it can be, and then in Python."""

    field: Field
    #: None if Python reads the field, or has it from the track that this one is a view of.
    chain: Chain | None
    is_touched: bool = False
    in_python: bool = False
    is_mixed: bool = False
    channels_last: bool = False
    batch_op: BatchOp | None = None
    #: The fields under the key of `batch_op`.
    batch_names: Sequence[Hashable] = ()
    #: The draws of the ops that have moved it, apart from those in `chain`.
    other_moves: frozenset[int] = frozenset()
    #: Whether a callable gets its image as it was stored, and so may look at its EXIF data.
    starts_in_python: bool = False
    wants_types: bool = False
    #: Whether C stands in for a callable, whose results would be stacked if they have one shape.
    is_collated: bool = False

    @property
    def source(self) -> Source | None:
        start = self.field.start
        return start.source if isinstance(start, Chain) else None

    @property
    def moves(self) -> frozenset[int]:
        return self.other_moves.union(self.chain.moves if self.chain else ())

    @property
    def is_collated_late(self) -> bool:
        """Whether C gives a list that is to be stacked after all."""
        chain = self.chain if self.is_collated and not self.batch_op else None
        return chain is not None and chain.stacked_shape is None and not self.is_annotation

    @property
    def is_annotation(self) -> bool:
        """Boxes, keypoints, labels or instance masks, which are not padded or collated."""
        source = self.source
        return source is not None and (source.has_rows or not source.kind.has_pixels)


@dataclass
class SampleStage:
    """Ops and callables, each with the number of its draw."""

    tracks: list[Track]
    items: list[tuple[int, Any]] = field(default_factory=list)


class CopyStage(NamedTuple):
    original: Track
    views: list[Track]


class MixStage(NamedTuple):
    images: Track
    labels: Track
    mixing: Mixing


Stage = SampleStage | CopyStage | MixStage


class Plan:
    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        #: For each field, what the batch has of it: one track, or one for each view.
        self.results = [
            [Track(each, each.start.branch() if isinstance(each.start, Chain) else None)]
            for each in fields
        ]
        #: For each field, the tracks that C makes or Python reads.
        self.sources = [list(tracks) for tracks in self.results]
        self.has_views = [False] * len(fields)
        self.stages: list[Stage] = []
        self._lists = 0

    def add(self, fields: Sequence[int], ops: Sequence[Any]) -> None:
        """Appends the list of one key. Saved checkpoints depend on how draws are numbered."""
        if not isinstance(ops, list | tuple):
            example = repr(ops) if isinstance(ops, Op) else "ops.ToTensor()"
            raise TypeError(
                f"ops come from ops.compile(transform), or in a list, such as [{example}]"
            )
        first, self._lists = self._lists << 48, self._lists + 1
        at = next((i for i, op in enumerate(ops) if isinstance(op, Views)), len(ops))
        self._add_to_each_view(fields, ops[:at], first)
        if at == len(ops):
            return
        # A label stays one, unless a callable needs it for each view.
        after = [[*view, *ops[at + 1 :]] for view in ops[at].views]
        if all(runs_in_c(op) for view in after for op in view):
            fields = [f for f in fields if not self._is_passed_over(f, fields)]
        for number in fields:
            self._split(number, len(after))
        for view, items in enumerate(after):
            for draw, op in enumerate(items, first + (view + 1 << 32)):
                self._add([self.results[number][view] for number in fields], op, draw)

    def _is_passed_over(self, number: int, fields: Sequence[int]) -> bool:
        return _is_passed_over(self.results[number][0], [self.results[f][0] for f in fields])

    def _add_to_each_view(self, fields: Sequence[int], ops: Sequence[Any], first: int) -> None:
        for draw, op in enumerate(ops, first):
            takes_all = not runs_in_c(op) or _mixes(op) or isinstance(op, Batched | AsTvTensors)
            taken = [f for f in fields if takes_all or not self._is_passed_over(f, fields)]
            if len({(self.has_views[f], len(self.results[f])) for f in taken}) > 1:
                names = [self.fields[f].name for f in taken]
                raise ValueError(f"{op!r} does not fit the fields {names}: their views differ")
            for view, tracks in enumerate(zip(*(self.results[f] for f in taken), strict=True)):
                self._add(list(tracks), op, draw + (view + 1 << 32) * self.has_views[taken[0]])

    def _split(self, number: int, count: int) -> None:
        if self.has_views[number]:
            raise ValueError("a field can have only one Views")
        (track,) = self.results[number]
        _check_is_open(track)
        if track.chain and not track.in_python and not track.is_mixed:
            views = [replace(track, chain=track.chain.branch()) for _ in range(count)]
            self.sources[number] = views
        else:
            views = [replace(track, chain=None, other_moves=track.moves) for _ in range(count)]
            self.stages.append(CopyStage(track, views))
            for each in (track, *views):
                each.in_python = True
        for view in views:
            view.is_touched = True
        self.results[number], self.has_views[number] = views, True

    def _add(self, tracks: list[Track], op: Any, draw: int) -> None:
        check_item(op)
        if isinstance(op, Views):
            raise ValueError("a field can have only one Views")
        if isinstance(op, AsTvTensors):
            for track in tracks:
                track.wants_types = True
            return
        if isinstance(op, Batched):
            _add_batched(tracks, op)
            return
        if is_exif_transpose(op) and not any(track.is_touched for track in tracks):
            op = ExifTranspose()
            for track in tracks:
                track.is_collated = True
        if runs_in_c(op) and not _mixes(op):
            tracks = [track for track in tracks if not _is_passed_over(track, tracks)]
            for track in tracks:
                if isinstance(track.field.start, MisfitError) and not track.in_python:
                    name, why = describe(track.field.name), track.field.start
                    raise ValueError(f"{op!r} does not fit {name}: {why}")
        for track in tracks:
            _check_is_open(track)
        if _mixes(op):
            self._add_mixing(tracks, Mixing(op, draw))
        elif isinstance(op, ExifTranspose):
            _turn_upright(tracks)
        elif isinstance(op, ChannelsLast):
            _set_channels_last(tracks)
        elif isinstance(op, BatchOp):
            _add_batch_op(tracks, op, draw)
        elif runs_in_c(op) and all(map(_is_in_c, tracks)):
            _add_in_c(tracks, op, draw)
        else:
            self._add_in_python(tracks, op, draw)
        for track in tracks:
            track.is_touched = True

    def _add_in_python(self, tracks: list[Track], op: Any, draw: int) -> None:
        check_callable(op)
        for track in tracks if is_geometric(op) else ():
            track.other_moves |= {draw}
        if tracks[0].wants_types and callable(op):
            op = Typed(op)
        # Joining an earlier stage keeps ops together, and is safe past stages on other tracks.
        for stage in reversed(self.stages):
            if isinstance(stage, SampleStage) and stage.tracks == tracks:
                stage.items.append((draw, op))
                return
            if not isinstance(stage, SampleStage) or set(stage.tracks) & set(tracks):
                break
        self.stages.append(SampleStage(tracks, [(draw, op)]))
        for track in tracks:
            track.starts_in_python |= not track.is_touched
            track.in_python = True

    def _add_mixing(self, tracks: list[Track], mixing: Mixing) -> None:
        if len(tracks) != 2:
            raise ValueError(
                f"{mixing.op!r} takes the images and their labels: "
                "ops={'image': [...], ('image', 'label'): [ops.MixUp(...)]}"
            )
        images, labels = tracks if _axes(tracks[0]) >= _axes(tracks[1]) else reversed(tracks)
        try:
            if not images.in_python:
                chain = images.chain
                if chain is None or chain.holds_labels or not chain.is_one_picture:
                    raise MisfitError("it takes images, and a label for each")
                guards.check_axes(chain.source)
                shape = tuple(side or 1 for side in chain.output_shape)
                mixing.check_images(chain.dtype, shape if chain.is_bucketed else chain.output_shape)
            if not labels.in_python and not labels.is_mixed:
                schema = labels.chain or labels.field.schema
                mixing.check_labels(schema.dtype, schema.shape or ())
        except MisfitError as misfit:
            raise ValueError(
                f"{mixing.op!r} does not fit the fields {_names(tracks)}: {misfit}"
            ) from None
        images.is_mixed = labels.is_mixed = True
        self.stages.append(MixStage(images, labels, mixing))


def _add_in_c(tracks: Sequence[Track], op: Op, draw: int) -> None:
    chains = [track.chain for track in tracks if track.chain]
    for chain in chains:
        chain.add(op, draw, _names(tracks), chains)
    # Each field follows the boxes, or the foreground, through its own steps.
    are_tied = any(not chain.has_pixels or chain.source.foreground for chain in chains)
    if are_tied and draw in chains[0].moves and len({chain.moves for chain in chains}) > 1:
        raise ValueError(
            f"{op!r} does not fit the fields {_names(tracks)}: some of them have been moved "
            "without the others, so put all their geometry under this one key"
        )


def _add_batch_op(tracks: Sequence[Track], op: BatchOp, draw: int) -> None:
    names = _names(tracks)
    if isinstance(op, PadToBatch):
        tracks = [track for track in tracks if not track.is_annotation] or tracks
    for track in tracks:
        track.batch_op, track.batch_names = op, names
        if not _is_in_c(track):
            track.in_python = True
        elif track.chain:
            track.chain.add(op, draw, names)


def _add_batched(tracks: Sequence[Track], op: Batched) -> None:
    if len(tracks) > 1:
        raise ValueError(
            f"Batched takes one field, so give it a key of its own, not {_names(tracks)}"
        )
    _check_is_open(tracks[0])
    tracks[0].batch_op, tracks[0].in_python, tracks[0].is_touched = op, True, True


def _names(tracks: Sequence[Track]) -> list[Hashable]:
    return [track.field.name for track in tracks]


def _axes(track: Track) -> int:
    return len(track.chain.shape) if track.chain else 2 * (track.field.schema.kind == "bytes")


def _mixes(op: object) -> bool:
    return any(isinstance(each, Mixer) for each in leaves(op))


def _is_in_c(track: Track) -> bool:
    return track.chain is not None and not track.in_python and not track.is_mixed


def _is_passed_over(track: Track, tracks: Sequence[Track]) -> bool:
    if track.field.schema.kind not in _PLAIN_KINDS or (track.in_python and not track.is_mixed):
        return False
    return any(other.field.schema.kind not in _PLAIN_KINDS for other in tracks)


def _check_is_open(track: Track) -> None:
    if track.batch_op:
        name = type(track.batch_op).__name__
        raise ValueError(f"{name} must be the last op on {describe(track.field.name)}")


def _set_channels_last(tracks: Sequence[Track]) -> None:
    """Beside other fields, one that is not CHW is left alone."""
    for track in tracks:
        chain = None if track.in_python else track.chain
        if chain and not chain.planar and len(tracks) > 1:
            continue
        is_stacked = chain and (chain.stacked_shape is not None or chain.is_bucketed)
        if chain and not (chain.planar and chain.is_one_picture and is_stacked):
            raise ValueError(
                f"ChannelsLast() does not fit {chain}: "
                "it takes images of one size, after ToTensor or PILToTensor"
            )
        track.channels_last = True


def _turn_upright(tracks: Sequence[Track]) -> None:
    for track in tracks:
        if track.is_touched or (source := track.source) is None:
            raise ValueError(f"ExifTranspose must be the first op on {describe(track.field.name)}")
        source.turns_upright = True
        if source.kind.role in ("boxes", "keypoints"):
            guards.warn_once(
                source,
                "is not turned by ExifTranspose, which is right if it was drawn on the upright "
                "image. If so, put that op under a key of the image's own, before this one",
            )

"""Finds the attributes of a Dataset that forked workers will copy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dlstore.doctor.object_counts import ObjectCounter, attributes, contents
from dlstore.doctor.replacements import replacement
from dlstore.doctor.words import paragraph
from dlstore.support.text import counted, format_size, is_identifier, printable

_MANY_OBJECTS, _MANY_IN_ALL = 1_000, 10_000
_FEW_ITEMS = 16  # a collection this short is a way to name things, not a list of records
_MOST_DATASETS = 1_000
_DEEPEST = 8
_MOST_SHOWN = 10
_COLLECTOR = (
    "A worker's garbage collector also copies every other object of its parent. Importing dlstore "
    "stops that in the workers of Loader and DataLoader; elsewhere, call gc.freeze() before the "
    "fork."
)


@dataclass(frozen=True)
class Attribute:
    """A collection of many Python objects. The figures are estimates from a sample."""

    name: str  # as an expression, such as `dataset.samples`
    objects: int
    bytes_per_worker: int
    replacement: str  # Python code


@dataclass(frozen=True, repr=False)
class Audit:
    """The attributes that hold many Python objects, largest first. Print it for a report."""

    attributes: tuple[Attribute, ...]

    @property
    def bytes_per_worker(self) -> int:
        return sum(attribute.bytes_per_worker for attribute in self.attributes)

    def __repr__(self) -> str:
        if not self.attributes:
            little = "No attribute holds many Python objects, so workers will copy little."
            return f"{little}\n\n{paragraph(_COLLECTOR)}"
        size = format_size(self.bytes_per_worker)
        blocks = [paragraph(f"Each forked worker will copy about {size} as it reads this dataset.")]
        for attribute in self.attributes[:_MOST_SHOWN]:
            code = attribute.replacement.replace("\n", "\n    ")
            blocks.append(
                f"{attribute.name}: about {attribute.objects:,} objects, "
                f"{format_size(attribute.bytes_per_worker)}\n    {code}"
            )
        if more := len(self.attributes[_MOST_SHOWN:]):
            blocks.append(f"`.attributes` has {counted(more, 'smaller one')} too.")
        return "\n\n".join([*blocks, paragraph(_COLLECTOR)])


def audit(dataset: object) -> Audit:
    """Name the attributes of any Dataset that hold many Python objects.

    The result estimates what each forked worker will copy, and has the code that replaces each
    attribute. No sample is loaded and nothing is changed.
    """
    if isinstance(dataset, type | str | bytes) or not (
        hasattr(dataset, "__getitem__") or hasattr(dataset, "__iter__")
    ):
        raise TypeError(f"audit needs a Dataset instance, not {printable(repr(dataset)):.80}")

    counter = ObjectCounter()
    collections: dict[int, tuple[Any, list[str]]] = {}
    for name, value in _collections("dataset", dataset, set(), counter):
        collections.setdefault(id(value), (value, []))[1].append(name)

    found = []
    # Lists first, so that records are counted under their list and not under an index of them.
    for value, names in sorted(collections.values(), key=lambda pair: isinstance(pair[0], dict)):
        counter.types.clear()
        objects, dirtied = counter.count(value)
        if objects >= _MANY_OBJECTS:
            code = replacement(names, value, counter.types)
            found.append(Attribute(names[0], int(float(f"{objects:.2g}")), int(dirtied), code))
    if sum(attribute.objects for attribute in found) < _MANY_IN_ALL:
        found.clear()
    return Audit(tuple(sorted(found, key=lambda attribute: -attribute.bytes_per_worker)))


def _collections(
    name: str, value: Any, visited: set[int], counter: ObjectCounter, depth: int = 0
) -> Iterator[tuple[str, Any]]:
    """Every collection of records within reach, with an expression for it."""
    if id(value) in visited or depth > _DEEPEST:
        return
    parts = _parts(name, value)
    if parts is None:
        yield name, value
        return
    visited.add(id(value))
    counter.skip(value)  # a record may point back to its dataset
    for part_name, part in parts:
        yield from _collections(part_name, part, visited, counter, depth + 1)


def _parts(name: str, value: Any) -> list[tuple[str, Any]] | None:
    """What to look into, or None if the value is itself a collection of records."""
    columns = contents(value)
    if columns is None:
        return [(_member(name, key), item) for key, item in attributes(value).items()]
    if isinstance(value, list | dict):
        items = columns[-1]
        if len(items) <= _FEW_ITEMS or (len(items) <= _MOST_DATASETS and _is_dataset(items[0])):
            keys = columns[0] if isinstance(value, dict) else range(len(items))
            return [
                (f"{name}[{printable(repr(key))}]", item)
                for key, item in zip(keys, items, strict=True)
            ]
    return None


def _is_dataset(value: object) -> bool:
    return any(owner.__name__.endswith("Dataset") for owner in type(value).__mro__)


def _member(owner: str, name: object) -> str:
    if is_identifier(name):
        return f"{owner}.{name}"
    return f"vars({owner})[{printable(repr(name))}]"

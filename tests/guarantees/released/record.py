"""Records what this version of dlstore does, in a new folder for later versions to be held to.

Run it once, on the commit of a release: python -m tests.guarantees.released.record
"""

import base64
import hashlib
import json
import pickle
import sys

import dlstore
from tests.guarantees.released import cases
from tests.guarantees.released.datasets import GOLDEN, RELEASED, surroundings, write_missing_stores


def checksums():
    """As `sha256sum` prints them in golden/."""
    return "".join(
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(GOLDEN)}\n"
        for path in sorted(GOLDEN.rglob("*.dls"))
    )


def orders():
    for name, run in cases.ORDERS.items():
        yield name, run()


def states():
    for name, (save, resume) in cases.STATES.items():
        state = save()
        yield name, {"state": state, "remainders": resume(state)}


def refusals():
    rivals = {name: make() for name, make in cases.RIVALS.items()}
    for name, make in cases.RIVALS.items():
        state = cases.mid_epoch(make)
        accepting = [other for other, rival in rivals.items() if cases.accepts(rival, state)]
        yield name, {"state": state, "accepted only by": accepting}


def pickles():
    for name, (make, use) in cases.PICKLES.items():
        made = make()
        gives = use(made)  # first, so that whatever use caches is in the pickle
        yield name, {"gives": gives, "pickle": base64.b64encode(pickle.dumps(made, 4)).decode()}


def as_json(entries):
    """A line for each case."""
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries)
    return "{\n" + ",\n".join(lines) + "\n}\n"


def main():
    folder = RELEASED / ".".join(dlstore.__version__.split(".")[:2])
    if folder.exists():
        sys.exit(f"{folder} exists, and the records of a release are never written again")
    write_missing_stores()
    files = {
        "interface.txt": RELEASED.with_name("interface.txt").read_text(),
        "golden.sha256": checksums(),
    }
    with surroundings():
        for entries in (orders, states, refusals, pickles):
            files[f"{entries.__name__}.json"] = as_json(entries())
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)


if __name__ == "__main__":
    main()

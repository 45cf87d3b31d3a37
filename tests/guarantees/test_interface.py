"""The public names, signatures and flags are those in interface.txt.

Programs depend on every line there. After an addition, write the file again and review the change:
python -m tests.guarantees.test_interface > tests/guarantees/interface.txt
"""

import argparse
import inspect
from pathlib import Path

import dlstore
from dlstore import cli, ops

PROTOCOLS = {"__add__", "__enter__", "__getitem__", "__getitems__", "__iter__", "__len__"}


def signature_of(function):
    """Without annotations, which may be refined, and without the addresses of sentinels."""
    parameters = [
        parameter.replace(
            annotation=parameter.empty,
            default=... if " at 0x" in repr(parameter.default) else parameter.default,
        )
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def members_of(kind):
    names = {
        name
        for base in kind.__mro__
        if base.__module__.startswith("dlstore")
        for name in vars(base)
    }
    for name in sorted(names):
        if name in PROTOCOLS:
            yield name
        elif not name.startswith("_"):
            member = getattr(kind, name)
            yield name + (signature_of(member) if callable(member) else "")


def names_in(module):
    for name in sorted(module.__all__):
        value, name = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield name
        elif inspect.isclass(value) and issubclass(value, Exception):
            yield f"{name}: {value.__base__.__name__}"
        else:
            yield name + signature_of(value)
            if inspect.isclass(value) and module is dlstore:
                yield from (f"    .{member}" for member in members_of(value))


def commands():
    (group,) = (a for a in cli.make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, command in sorted(group.choices.items()):
        yield f"dlstore {name}"
        for action in command._actions:
            words = list(action.option_strings) or [f"<{action.dest}>"]
            if action.choices:
                words.append("|".join(map(str, action.choices)))
            elif action.option_strings and action.nargs != 0:
                words.append("VALUE")
            if action.nargs:
                words.append(str(action.nargs))
            if action.dest != "help":
                yield "    " + " ".join(words)


def interface():
    return [*names_in(dlstore), *names_in(ops), *commands()]


def test_the_interface_is_as_recorded():
    assert interface() == Path(__file__).with_name("interface.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*interface(), sep="\n")

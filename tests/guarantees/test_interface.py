"""The public names, signatures and flags are those in interface.txt.

Programs depend on every line there. After an addition, write the file again and review the change:
python -m tests.guarantees.test_interface > tests/guarantees/interface.txt
"""

import argparse
import inspect
import subprocess
import sys
import tempfile
from pathlib import Path

import dlstore
from dlstore import cli, ops
from dlstore.doctor.audit import Attribute, Audit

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


def members_of(instance):
    """Of the instance and of our classes behind it."""
    kind = type(instance)
    ours = [base for base in kind.__mro__ if base.__module__.startswith("dlstore")]
    names = {name for owner in [*ours, instance] for name in getattr(owner, "__dict__", ())}
    names |= set(dir(instance)) if "__dir__" in names else set()
    for name in sorted(names):
        if name in PROTOCOLS:
            yield f"    .{name}"
        elif not name.startswith("_"):
            member = getattr(kind, name, None)
            yield f"    .{name}" + (signature_of(member) if callable(member) else "")


def instances(ds):
    with tempfile.TemporaryDirectory() as folder, dlstore.Writer(Path(folder, "a.dls")) as writer:
        made = [ds, writer, dlstore.ImageFile(b""), dlstore.Loader(ds), dlstore.Sampler(ds)]
    made += [dlstore.TokenBatchSampler(ds, 9), dlstore.BucketBatchSampler([0], 1, shapes=[(1, 1)])]
    made += [dlstore.Mix({"a": (ds, 1)})]
    return {type(instance): instance for instance in made}


def names_in(module, names, instances):
    for name in sorted(names):
        value, name = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield name
        elif inspect.isclass(value) and issubclass(value, Exception):
            yield f"{name}: {value.__base__.__name__}"
        else:
            yield name + signature_of(value)
            if inspect.isclass(value) and module is dlstore:
                yield from members_of(instances[value])


def results(loader):
    """What the public functions return, where its type has no public name."""
    for name, value in (("audit()", Audit(())), ("audit().attributes[0]", Attribute("", 0, 0, ""))):
        yield f"dlstore.{name}"
        yield from members_of(value)
    yield "dlstore.Loader().stats()"
    yield from (f"    [{key!r}]" for key in sorted(loader.stats()))


def commands():
    actions = cli.make_parser()._actions
    yield from (f"dlstore {flag}" for a in actions if a.dest != "help" for flag in a.option_strings)
    (group,) = (a for a in actions if isinstance(a, argparse._SubParsersAction))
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
    made = instances(dlstore.ArenaDataset.from_records([[1, 2], [3]]))
    return [
        "dlstore.__version__",
        *names_in(dlstore, [name for name in dir(dlstore) if not name.startswith("_")], made),
        *results(made[dlstore.Loader]),
        *names_in(ops, ops.__all__, made),
        *commands(),
    ]


def test_the_interface_is_as_recorded():
    assert interface() == Path(__file__).with_name("interface.txt").read_text().splitlines()


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_importing_every_name_does_not_import_torch():
    done = run_python("from dlstore import *; import sys; print('torch' in sys.modules, Loader)")
    assert done.stdout.startswith("False <class"), done.stderr


def test_without_torch_help_works_and_the_samplers_say_what_they_need():
    done = run_python(
        "import sys, pydoc; sys.modules['torch'] = None; import dlstore; "
        "print(pydoc.render_doc(dlstore)); dlstore.Sampler"
    )
    assert "ArenaDataset" in done.stdout
    assert "dlstore.Sampler needs torch: pip install torch" in done.stderr


if __name__ == "__main__":
    print(*interface(), sep="\n")

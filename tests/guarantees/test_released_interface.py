"""The interface only grows from that of every release.

test_interface.py holds interface.txt to the code, and this holds it to the frozen copies.
"""

import ast
import re

import pytest

from tests.guarantees.released.datasets import RELEASED, RELEASES

CURRENT = RELEASED.with_name("interface.txt").read_text()

# A name, then its signature or base class, if it has one.
PYTHON_LINE = re.compile(r"(dlstore\.\w+\(\)\..*|[^(:]+)(.*)")


def entries_of(listing):
    """What the listing says of each name, by its owner and that name."""
    entries, owner = {}, ""
    for line in listing.splitlines():
        is_member, text = line.startswith(" "), line.strip()
        if is_member and owner.startswith("dlstore "):
            words = text.split()
            if flags := [word for word in words if word.startswith("-")]:
                entries |= {(owner, flag): ("flag", words[len(flags) :]) for flag in flags}
            else:
                entries.setdefault((owner, "positionals"), ("positionals", []))[1].append(words)
            continue
        name, rest = PYTHON_LINE.fullmatch(text).groups()
        if rest == "()" and ("", name) in entries:
            name, rest = text, ""  # the result of a function that is listed above
        entries[owner if is_member else "", name] = ("signature" if rest[:1] == "(" else "", rest)
        if not is_member:
            owner = name
            if re.match(r"dlstore \w", name):
                entries[owner, "positionals"] = ("positionals", [])
    return entries


def parameters_of(signature):
    """The name, kind and default of each."""
    quoted = re.sub(r"=(<.*?>)", lambda sentinel: f"={sentinel[1]!r}", signature)
    given = ast.parse(f"def f{quoted}: pass").body[0].args
    ordered = [(a, "positional") for a in given.posonlyargs] + [(a, "either") for a in given.args]
    defaults = [None] * (len(ordered) - len(given.defaults)) + given.defaults
    found = [
        *((a, kind, default) for (a, kind), default in zip(ordered, defaults, strict=True)),
        (given.vararg, "*", None),
        *((a, "keyword", d) for a, d in zip(given.kwonlyargs, given.kw_defaults, strict=True)),
        (given.kwarg, "**", None),
    ]
    return [(a.arg, kind, default and ast.unparse(default)) for a, kind, default in found if a]


def signature_grew(old, new):
    old, new = parameters_of(old), parameters_of(new)
    added = [(kind, default) for name, kind, default in new if (name, kind, default) not in old]
    kept = [parameter for parameter in new if parameter in old]
    return kept == old and all(kind == "keyword" and default for kind, default in added)


def values_grew(old, new):
    """The words after an argument's name: its choices or VALUE, and how many it takes."""
    return len(old) == len(new) and all(
        set(was.split("|")) <= set(now.split("|")) or (index == 0 and now == "VALUE")
        for index, (was, now) in enumerate(zip(old, new, strict=True))
    )


def positionals_grew(old, new):
    kept, added = new[: len(old)], new[len(old) :]
    return (
        len(kept) == len(old)
        and all(values_grew(was, now) for was, now in zip(old, kept, strict=True))
        and all(words[-1] in ("?", "*") for words in added)
    )


GREW = {
    "signature": signature_grew,
    "flag": values_grew,
    "positionals": positionals_grew,
    "": str.__eq__,
}


def broken(released, current):
    """The names on which a program written for `released` could fail."""
    now = entries_of(current)
    return [
        " ".join(key).strip()
        for key, (kind, old) in entries_of(released).items()
        if key not in now or now[key][0] != kind or not GREW[kind](old, now[key][1])
    ]


def test_the_first_release_is_on_record():
    assert "0.1" in RELEASES


@pytest.mark.parametrize("release", RELEASES)
def test_the_interface_has_only_grown(release):
    # The default still gives batches of one; None now means what it means for a DataLoader.
    released = (RELEASED / release / "interface.txt").read_text()
    released = released.replace("Loader(dataset, batch_size=None,", "Loader(dataset, batch_size=1,")
    assert broken(released, CURRENT) == []


FIRST = (RELEASED / "0.1" / "interface.txt").read_text()


def broken_by(old, new):
    assert old in FIRST
    return broken(FIRST, FIRST.replace(old, new, 1))


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("dlstore.collate(samples)\n", "", "dlstore.collate"),
        ("    .close()\n", "", "dlstore.ArenaDataset .close"),  # Writer's does not stand in
        ("    .targets\n", "    .targets()\n", "dlstore.ArenaDataset .targets"),
        ("    ['batches']\n", "", "dlstore.Loader().stats() ['batches']"),
        ("    .attributes\n", "", "dlstore.audit() .attributes"),
        ("    .objects\n", "", "dlstore.audit().attributes[0] .objects"),
        ("SourceError: Error", "SourceError: Exception", "dlstore.SourceError"),
        ("audit(dataset)", "audit(ds)", "dlstore.audit"),
        ("audit(dataset)", "audit(dataset, /)", "dlstore.audit"),
        ("audit(dataset)", "audit(*, dataset)", "dlstore.audit"),
        ("audit(dataset)", "audit(dataset, deep=False)", "dlstore.audit"),
        ("audit(dataset)", "audit(dataset, *, deep)", "dlstore.audit"),
        ("io_backend()", "io_backend(path)", "dlstore.io_backend"),
        ("(mean, std,", "(std, mean,", "dlstore.ops.Normalize"),
        ("(p=0.5)", "(p=0.25)", "dlstore.ops.RandomHorizontalFlip"),
        ("(p=0.5)", "(p)", "dlstore.ops.RandomHorizontalFlip"),
        ("column(field=<whole record>)", "column(field=None)", "dlstore.ArenaDataset .column"),
        (", *, weights=None", "", "dlstore.Sampler"),
        ("compression=None, **options", "compression=None", "dlstore.build"),
        ("dlstore --version\n", "", "dlstore --version"),
        ("    --json\n", "", "dlstore doctor --json"),
        ("--link\n", "--link VALUE\n", "dlstore build --link"),
        ("--seed VALUE", "--seed 0|1", "dlstore build --seed"),
        ("fail|skip", "fail", "dlstore build --on-error"),
        ("<source> +", "<source>", "dlstore build positionals"),
        ("<store>\n    <out>", "<out>\n    <store>", "dlstore export positionals"),
        ("verify\n    <store>", "verify\n    <store>\n    <key>", "dlstore verify positionals"),
    ],
)
def test_a_break_is_found(old, new, name):
    assert broken_by(old, new) == [name]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("dlstore.io_backend()\n", "dlstore.io_backend()\ndlstore.mix(datasets)\n    .weights\n"),
        ("    .targets\n", "    .targets\n    .take(count)\n"),
        ("audit(dataset)", "audit(dataset, *, deep=False)"),
        ("*, weights=None", "*, groups=None, weights=None"),
        ("fail|skip", "fail|log|skip"),
        ("--compress lz4", "--compress VALUE"),
        ("    --quiet\n", "    -q --quiet\n    --verbose\n"),
        ("verify\n    <store>", "verify\n    <store>\n    <others> *"),
    ],
)
def test_growth_is_allowed(old, new):
    assert broken_by(old, new) == []

"""The reference names everything that tests/guarantees/interface.txt records as public."""

import ast
import inspect
import re

import pytest

import dlstore
from tests.docs.pages import PAGES, blocks_of, prose_of, text_of

# A name or a command, and the indented lines of its members or flags.
INTERFACE = text_of("tests/guarantees/interface.txt")
NAMES = re.findall(r"^dlstore\.(\w+)(.*\n(?: .*\n)*)", INTERFACE, re.M)
COMMANDS = re.findall(r"^dlstore (\w+)\n((?: .*\n)*)", INTERFACE, re.M)
FLAG = r"(?<![\w-])--[a-z][a-z-]*"

# docs/api.md sends the reader to these pages for the details.
DETAILS = {
    "BucketBatchSampler": "docs/sampling.md",
    "Loader": "docs/loader.md",
    "Mix": "docs/tokens.md",
    "padding_free": "docs/tokens.md",
    "Sampler": "docs/sampling.md",
    "TokenBatchSampler": "docs/sampling.md",
    "audit": "docs/troubleshooting.md",
    "ops": "docs/ops.md",
}


def code_words(page):
    """Ordinary prose does not count: `path` and `shuffle` would be in any."""
    code = re.findall(r"`([^`]+)`", prose_of(page)) + [block.text for block in blocks_of(page)]
    return set(re.findall(r"\w+", " ".join(code)))


def members_and_parameters(entry):
    without_defaults = re.sub(r"=(<[^>]*>|\([^)]*\)|[^,)]*)|\*\w+", "", entry)
    return set(re.findall(r"\b[A-Za-z]\w*", without_defaults))


@pytest.mark.parametrize("name", sorted({name for name, _ in NAMES}))
def test_a_public_name_is_described(name):
    assert name in code_words("docs/api.md")
    words = members_and_parameters("".join(entry for owner, entry in NAMES if owner == name))
    assert words - code_words(DETAILS.get(name, "docs/api.md")) == set()


def section_of(heading):
    return text_of("docs/cli.md").partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


@pytest.mark.parametrize(("command", "arguments"), COMMANDS, ids=[name for name, _ in COMMANDS])
def test_a_command_is_described(command, arguments):
    assert section_of(command)
    text = section_of(command) + section_of("URLs")
    text += text_of("docs/sources.md") if command == "build" else ""
    assert set(re.findall(FLAG, arguments)) - set(re.findall(FLAG, text)) == set()


def test_every_source_format_is_described():
    formats = re.search(r"--format (\S+)", dict(COMMANDS)["build"])[1].split("|")
    assert [name for name in formats if f"`{name}`" not in text_of("docs/sources.md")] == []


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_the_prose_use_flags_that_exist(page):
    for command, rest in re.findall(r"`dlstore ([a-z]+)([^`]*)`", prose_of(page)):
        known = re.findall(FLAG, dict(COMMANDS)[command])
        assert set(re.findall(FLAG, rest)) <= {*known, "--help"}, (command, rest)


def signatures_in(page):
    """Each `name(parameters)` of a public callable in the first column of a table."""
    cells = re.findall(r"^\| (`.*?`) \|", prose_of(page), re.M)
    for prefix, name, parameters in re.findall(r"`(ds\.)?(\w+)(\(.*?\))`", " ".join(cells)):
        function = getattr(dlstore.ArenaDataset if prefix else dlstore.ops, name, None)
        if function and "..." not in parameters:
            yield function, ast.parse(f"def f{parameters}: pass").body[0].args


@pytest.mark.parametrize("page", ["docs/api.md", "docs/ops.md"])
def test_parameters_can_be_given_by_position_as_shown(page):
    signatures = list(signatures_in(page))
    assert len(signatures) > 10
    for function, shown in signatures:
        parameters = inspect.signature(function).parameters.values()
        real = [
            p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "self"
        ]
        assert [argument.arg for argument in shown.args] == real[: len(shown.args)], function

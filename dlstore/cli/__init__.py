"""The command line.

Each module of this package is the command of its name, unless that starts with an underscore. It
has `HELP`, `add_arguments(parser)` and `run(args)`, which returns the exit status. A command
reports an expected failure by raising `dlstore.Error`, `OSError` or `UsageError`.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import pkgutil
import re
import signal
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from dlstore import __version__
from dlstore.cli._signals import ending_cleanly
from dlstore.errors import Error
from dlstore.support.files import writing_to
from dlstore.support.text import describe_error, printable

FAILURE = 1


class UsageError(Exception):
    """Arguments that parse but make no sense. The exit status is 2."""


@contextmanager
def as_usage_error(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        raise UsageError(str(error)) from None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(_without_secrets(message, message.split())))


def _without_secrets(message: str, arguments: Iterable[object]) -> str:
    """For complaints that quote an argument: a misplaced URL, or an option without its flag."""
    for argument in map(str, arguments):
        if (option := re.match(r"\w+=", argument)) and not os.path.exists(argument):
            message = message.replace(argument, f"{option[0]}...")
    message = re.sub(r"(?<=://)[^/\s]*@", "", message)
    return re.sub(r"(https?://[^\s?]*)\?[^\s']*", r"\1", message)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with ending_cleanly():
            return run_command(make_parser().parse_args(argv))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _drop_output()
        return 128 + signal.SIGPIPE


def _drop_output() -> None:
    """Python flushes stdout once more on exit, which would complain again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="dlstore", description="Pack, inspect and check stores.")
    parser.add_argument("--version", action="version", version=f"dlstore {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{found.name}")
            command = commands.add_parser(
                found.name, help=module.HELP, description=module.HELP, allow_abbrev=False
            )
            module.add_arguments(command)
            command.set_defaults(run_command=module.run, command_name=command.prog)
    return parser


def run_command(args: argparse.Namespace) -> int:
    try:
        status = int(args.run_command(args))
        with writing_to("stdout"):
            sys.stdout.flush()
        return status
    except BrokenPipeError:
        raise
    except MemoryError as error:
        traceback.clear_frames(error.__traceback__)  # They hold the memory.
        status, message = FAILURE, ": ".join(filter(None, ["out of memory", str(error)]))
    except (UsageError, Error, OSError) as error:
        status, message = 2 if isinstance(error, UsageError) else FAILURE, describe_error(error)
    try:
        sys.stdout.flush()
    except OSError:
        _drop_output()
    message = _without_secrets(message, [*vars(args).values(), *getattr(args, "source", ())])
    print(f"{args.command_name}: {printable(message)}", file=sys.stderr)
    return status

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
from collections.abc import Iterable, Sequence
from typing import NoReturn

from dlstore import __version__
from dlstore.errors import Error
from dlstore.support.text import describe_error, printable

FAILURE = 1


class UsageError(Exception):
    """Arguments that parse but make no sense. The exit status is 2."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(_without_secrets(message, message.split()))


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
        status = run_command(make_parser().parse_args(argv))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes stdout once more on exit, which would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status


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
        return int(args.run_command(args))
    except BrokenPipeError:
        raise
    except (UsageError, Error, OSError) as error:
        arguments = [*vars(args).values(), *getattr(args, "source", ())]
        message = _without_secrets(describe_error(error), arguments)
        message = "\n".join(map(printable, message.split("\n")))
        print(f"{args.command_name}: {message}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else FAILURE

"""`dlstore doctor`"""

from __future__ import annotations

import argparse
import json
import math
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from dlstore.cli import UsageError

if TYPE_CHECKING:
    from dlstore.doctor.recording import Recording

HELP = "find out why a PyTorch job loads its data slowly"

_DEFAULT_SECONDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--seconds N] [--json] [PID | -- COMMAND ...]"
    parser.epilog = "With neither PID nor COMMAND, checks this machine."
    parser.add_argument(
        "job",
        nargs="*",
        metavar="PID | -- COMMAND",
        help="a running job to watch, with its child processes, or a command to run and watch",
    )
    parser.add_argument(
        "--seconds",
        type=_seconds,
        metavar="N",
        help=f"report after this long (default: {_DEFAULT_SECONDS} for a PID, and the whole run "
        "for a command, which is never stopped)",
    )
    parser.add_argument(
        "--json", action="store_true", help="print JSON; a command's own output goes to stderr"
    )


def run(args: argparse.Namespace) -> int:
    if not args.job:
        if args.seconds:
            raise UsageError("--seconds needs a job to watch: give a PID or -- COMMAND")
        return _check_machine(args.json)
    first = args.job[0]
    if not (first.isascii() and first.removeprefix("-").isdigit()):
        return _watch_command(args.job, args.seconds or math.inf, args.json)
    if len(args.job) > 1:
        raise UsageError("give one PID, or -- COMMAND; for several ranks, their launcher's PID")
    return _watch_process(first, args.seconds or _DEFAULT_SECONDS, args.json)


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def _check_machine(as_json: bool) -> int:
    from dlstore.doctor import machine_check

    found = machine_check.examine()
    print(
        json.dumps(machine_check.as_json(found), indent=2)
        if as_json
        else machine_check.as_text(found)
    )
    return 0


def _watch_process(pid: str, seconds: float, as_json: bool) -> int:
    from dlstore.doctor import launch

    if len(pid) > 10 or int(pid) <= 0:
        raise UsageError(f"{pid} is not a process id")
    watch = launch.attach(int(pid))
    if sys.stderr.isatty():
        print(f"Watching for {seconds:g} s. Ctrl-C reports sooner.\n", file=sys.stderr)
    with suppress(KeyboardInterrupt):
        watch.run(seconds)
    _report(watch.recording, as_json)
    return 0


def _watch_command(command: list[str], seconds: float, as_json: bool) -> int:
    from dlstore.doctor import launch
    from dlstore.doctor.watch import Watch

    with launch.started(command, keep_stdout=not as_json) as child:
        watch = Watch(child.pid)
        watch.run(seconds)
        _report(watch.recording, as_json)
    return launch.exit_status(child)


def _report(recording: Recording, as_json: bool) -> None:
    from dlstore.doctor import report
    from dlstore.doctor.job import Job
    from dlstore.doctor.rules import diagnose

    job = Job(recording)
    findings = diagnose(job)
    if as_json:
        print(json.dumps(report.as_json(job, findings), indent=2), flush=True)
    else:
        print(report.as_text(job, findings), flush=True)

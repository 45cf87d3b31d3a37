"""Measure dlstore against what people use today, both sides in turn in one run."""

import argparse
import ast
import importlib
import json
import os
import sys
import textwrap
import traceback
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from benchmarks.bucket import roster as bucket
from benchmarks.harness import HERE, Bench, Unavailable, in_child
from benchmarks.jobs import roster as jobs
from benchmarks.machine import describe_machine
from benchmarks.peers import roster as peers
from benchmarks.recipes import roster as recipes
from benchmarks.tokens import roster as tokens

ROSTERS = peers, recipes, jobs, bucket, tokens
CHOICES = tuple(dict.fromkeys(choice for roster in ROSTERS for choice in roster.CHOICES))


def find_scenarios() -> dict[str, str]:
    """Names and descriptions. Nothing is imported, since a scenario's peers may be absent."""
    return {
        path.stem: (ast.get_docstring(ast.parse(path.read_text())) or "").partition("\n")[0]
        for path in sorted((HERE / "scenarios").glob("[!_]*.py"))
    }


def parse_arguments(scenarios: dict[str, str]) -> argparse.Namespace:
    listing = "".join(f"\n  {name:12} {summary}" for name, summary in scenarios.items())
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"scenarios:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help="default: all of them")
    parser.add_argument("--quick", action="store_true", help="small data and few runs")
    parser.add_argument("--data", type=Path, metavar="DIR", help="your own image folder")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument(
        "--only",
        nargs="+",
        default=(),
        choices=CHOICES,
        metavar="NAME",
        help=f"narrow a race to some workloads or peers: {', '.join(CHOICES)}",
    )
    parser.add_argument(
        "--cache",
        type=Path,
        metavar="DIR",
        default=os.environ.get("DLSTORE_BENCH_CACHE") or caches / "dlstore-benchmarks",
        help="where generated data is kept (default: $DLSTORE_BENCH_CACHE, or under ~/.cache)",
    )
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in scenarios:
            parser.error(f"no scenario {name!r}; choose from {', '.join(scenarios)}")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"--data: {str(arguments.data)!r} is not a folder")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: {str(arguments.json.parent)!r} is not a folder")
    arguments.names = arguments.names or (["folder"] if arguments.data else list(scenarios))
    return arguments


def run_here(name: str, bench: Bench) -> tuple[str, Bench]:
    try:
        importlib.import_module(f"benchmarks.scenarios.{name}").run(bench)
    except Unavailable as reason:
        bench.notes.append(f"Not run: {reason}")
        return "unavailable", bench
    except Exception as error:
        traceback.print_exc()
        bench.notes.append(f"FAILED: {error!r}")
        return "failed", bench
    return "done", bench


def run_apart(name: str, bench: Bench) -> dict[str, Any]:
    """Run and print a scenario in a process of its own, so that none inherits another's heap."""
    try:
        status, bench = in_child(run_here, name, bench)
    except BrokenProcessPool:
        status, bench.notes = "failed", ["FAILED: the scenario's process died"]
    for result in bench.results:
        print("", *result.lines(), sep="\n")
    for note in bench.notes:
        print(f"\n{note}")
    results = [result.as_json() for result in bench.results]
    return {"status": status, "results": results, "notes": bench.notes}


def main() -> int:
    scenarios = find_scenarios()
    arguments = parse_arguments(scenarios)
    machine = describe_machine()
    print(textwrap.fill("; ".join(f"{key} {value}" for key, value in machine.items()), 100))
    if arguments.quick:
        print("A quick run: the data is smaller than the targets assume.")

    outcomes = {}
    for name in arguments.names:
        print(f"\n== {name}: {scenarios[name]}", flush=True)
        data = arguments.data and arguments.data.resolve()
        bench = Bench(arguments.quick, data, arguments.cache.resolve(), arguments.only)
        outcomes[name] = run_apart(name, bench)
        if arguments.json:
            report = {"machine": machine, "quick": arguments.quick, "scenarios": outcomes}
            arguments.json.write_text(json.dumps(report, indent=2) + "\n")
    statuses = {outcome["status"] for outcome in outcomes.values()}
    return int("failed" in statuses or "done" not in statuses)


if __name__ == "__main__":
    sys.exit(main())

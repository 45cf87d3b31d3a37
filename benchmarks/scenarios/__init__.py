"""One file per scenario, found by its name. Files that start with `_` are helpers.

A scenario has a docstring, whose first line describes it, and a function `run`:

    def run(bench: Bench) -> None:
        count = bench.size(1_000_000, quick=10_000)
        ours = ArenaDataset(bench.cached(f"things-{count}.dls", write_things))
        theirs = ...
        check_same(ours[7], theirs[7])
        result = bench.rates("one thing by index", {
            "dlstore": lambda: read_all(ours),      # returns how many it read
            "plain": lambda: read_all(theirs),
        })
        result.ratio("dlstore", "plain", target=2)

Each runs in a process of its own. See `benchmarks.harness.Bench`.
"""

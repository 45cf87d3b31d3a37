"""Builds a set of shards with Ray, a task for each, in a folder or a bucket.

python examples/ray_build.py imagenet/train s3://bucket/train/ 64

With RAY_ADDRESS set it uses that cluster, whose nodes must all see the source and have the bucket's
credentials. A task that Ray retries, or a second run, keeps the shards that are done.
"""

import os
import sys

import ray

import dlstore


@ray.remote(max_retries=3)
def build_shard(source: str, out: str, number: int, count: int) -> int:
    # The shards together hold one shuffle of the whole source. The last to finish adds the index.
    with dlstore.build(source, out, shard=(number, count), shuffle=True, quiet=True) as shard:
        return len(shard)


def main(source: str, out: str, count: int) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init(os.environ.get("RAY_ADDRESS", "local"), include_dashboard=False)
    source, out = (path if "://" in path else os.path.abspath(path) for path in (source, out))
    sizes = ray.get([build_shard.remote(source, out, number, count) for number in range(count)])
    with dlstore.ArenaDataset(out) as ds:
        print(f"{out} has {len(ds):,} records, in shards of {min(sizes):,} to {max(sizes):,}")


if __name__ == "__main__":
    main(*sys.argv[1:3], int(sys.argv[3])) if len(sys.argv) == 4 else sys.exit(__doc__)

"""Start `slowbucket`, the simulated S3 endpoint, for a benchmark or a test."""

import http.client
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SimulatedBucket:
    """A running server. `root/data/a.dls` is `s3://data/a.dls`, and `{address}/data/a.dls`."""

    root: Path
    address: str

    def stats(self) -> dict[str, int]:
        """The `requests`, `bytes` and `faults` so far. Listings are not among the bytes."""
        with closing(http.client.HTTPConnection(self.address.removeprefix("http://"))) as server:
            server.request("GET", "/_stats")
            return json.load(server.getresponse())

    @property
    def environment(self) -> dict[str, str]:
        """Variables that send S3 clients here, and keep them from the user's own account."""
        return {
            "AWS_ENDPOINT_URL": self.address,
            "AWS_ENDPOINT_URL_S3": self.address,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }


@contextmanager
def simulated_bucket(root: Path, **options: float) -> Iterator[SimulatedBucket]:
    """Serve `root`, whose subfolders are the buckets.

    The options are `slowbucket`'s: `latency`, `stream`, `link`, `faults` and `page`.
    """
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = [sys.executable, Path(__file__).with_name("slowbucket"), root, *flags]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        assert server.stdout
        try:
            address = server.stdout.readline().strip()
            if not address:
                raise RuntimeError(f"slowbucket did not start with {flags}")
            yield SimulatedBucket(root, address)
        finally:
            # Closing its input is not enough: forked workers may hold the pipe open.
            server.kill()

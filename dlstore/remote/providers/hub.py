"""hf://datasets/user/repo@revision/path: one commit of a repository on the Hugging Face Hub."""

from __future__ import annotations

import contextlib
import math
import os
import re
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from huggingface_hub import HfApi, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import build_hf_headers

from dlstore.remote.provider import Address, Entry
from dlstore.remote.providers import network
from dlstore.remote.providers.base import BadUrl, Service
from dlstore.remote.providers.failures import Failure, failure_of
from dlstore.remote.providers.forks import setup_lock

#: URLs that are parsed within this many seconds of finding the commit share it.
PIN_SECONDS = 60
_URL = re.compile(
    r"(?:(?P<kind>dataset|model|space)s/)?+(?!buckets/)(?P<repository>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/convert/[\w.-]+|refs/pr/\d+|[^/?]+))?(?=/|$)"
)


class Hub(Service):
    """Its credentials are the header that carries a token, if there is one."""

    READ_ONLY = "the Hub can only be read; write to a local path, and then run `hf upload`"
    OPTIONS = {"token": str | bool, "anon": bool, "endpoint": str}  # noqa: RUF012
    PUBLIC = ("anon", "endpoint")
    VARIABLES = ("HF_TOKEN", "HF_ENDPOINT", *network.VARIABLES)
    SAVED = ("_commit",)
    INHERITED = ("_route",)

    _commit = ""
    _pinned_at = math.inf
    _route: tuple[str, str, str] | None = None

    def __init__(self, root: str, options: dict[str, Any], id: bytes) -> None:
        super().__init__(root, options, id)
        found = _URL.match(root.removeprefix("hf://"))
        assert found
        self._repository = {"repo_id": found["repository"], "repo_type": found["kind"] or "model"}
        self._revision = unquote(found["revision"] or "main")

    @classmethod
    def split(cls, scheme: str, rest: str) -> tuple[str, str, dict[str, Any]]:
        if not (found := _URL.match(rest)):
            raise BadUrl("hf:// must be followed by datasets/USER/REPOSITORY[@REVISION]/PATH")
        return f"hf://{found[0]}/", rest[found.end() + 1 :], {}

    def is_dated(self) -> bool:
        return time.monotonic() > self._pinned_at + PIN_SECONDS

    def _look_up(self) -> tuple[Any, float]:
        token = False if self._options.get("anon") else self._options.get("token")
        return build_hf_headers(token=token).get("authorization", ""), math.inf

    def _connect(self, credentials: str) -> Any:
        endpoint = self._options.get("endpoint") or os.environ.get("HF_ENDPOINT", "")
        return HfApi(endpoint.rstrip("/") or None, credentials.removeprefix("Bearer ") or False)

    def _explain(self, error: Exception) -> Failure:
        if not isinstance(error, HfHubHTTPError):
            return failure_of(error)
        status, cause = error.response.status_code, error.server_message or ""
        # The Hub does not tell a private repository from one that is missing.
        if status in (401, 403) or error.response.headers.get("x-error-code") == "RepoNotFound":
            cause += " (if the repository is private or gated, set HF_TOKEN or run `hf auth login`)"
        return Failure(status, cause)

    def _pin(self, key: str) -> None:
        def ask() -> None:
            # All threads share the library's client, and a forked child takes its lock to close it.
            with setup_lock:
                if not self._commit:
                    limits = {"expand": ["sha"], "timeout": min(self._timeout, 10)}
                    info = self._client.repo_info(
                        **self._repository, revision=self._revision, **limits
                    )
                    self._commit, self._pinned_at = info.sha, time.monotonic()

        if not self._commit:
            self._call(key, ask)

    def address(self, key: str, was_refused: bool) -> Address:
        self._pin(key)
        return super().address(key, was_refused)

    def _address(self, key: str, credentials: str) -> Address:
        if self._route is None:
            endpoint = self._client.endpoint
            self._route = endpoint, network.authorities(), network.proxy(endpoint)
        endpoint, authorities, proxy = self._route
        url = hf_hub_url(**self._repository, filename=key, revision=self._commit, endpoint=endpoint)
        headers = (f"Authorization: {credentials}",) if credentials else ()
        return Address(url, headers, math.inf, authorities, proxy)

    def list(self, prefix: str, recursive: bool, after: str) -> Iterator[Entry]:
        def ask() -> Any:
            where = {"path_in_repo": prefix.rpartition("/")[0], "revision": self._commit}
            with setup_lock:
                return [
                    *self._client.list_repo_tree(**self._repository, **where, recursive=recursive)
                ]

        self._pin(prefix)
        # A folder that is missing has no files, as in a bucket.
        with contextlib.suppress(FileNotFoundError):
            # The Hub lists in no particular order.
            for item in sorted(self._call(prefix, ask), key=lambda item: item.path):
                if hasattr(item, "blob_id") and item.path.startswith(prefix):
                    yield Entry(item.path, item.size, item.blob_id, 0)


PROVIDER = Hub

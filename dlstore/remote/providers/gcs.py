"""gs://bucket/key: Google Cloud Storage, through google-auth and google-cloud-storage."""

from __future__ import annotations

import base64
import contextlib
import functools
import io
import math
import os
import time
import warnings
from collections.abc import Callable, Iterator
from datetime import UTC
from typing import Any, BinaryIO
from urllib.parse import quote

import google.auth
import google_crc32c
import requests
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import DefaultCredentialsError, RefreshError
from google.auth.transport.requests import AuthorizedSession, Request
from google.cloud import storage
from google.cloud.exceptions import GoogleCloudError
from google.cloud.storage.retry import DEFAULT_RETRY

from dlstore.remote.provider import Address, Entry
from dlstore.remote.providers import bucket, network
from dlstore.remote.providers.base import CONNECT_SECONDS
from dlstore.remote.providers.bucket import Bucket, Upload
from dlstore.remote.providers.failures import Failure, failure_of

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class Gcs(Bucket):
    """Its credentials are the headers that carry an access token."""

    OPTIONS = {"token": str | dict, "anon": bool, "project": str, "endpoint_url": str}  # noqa: RUF012
    PUBLIC = ("anon", "project", "endpoint_url")
    VARIABLES = (
        *("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG", "STORAGE_EMULATOR_HOST"),
        *network.VARIABLES,
    )
    INHERITED = ("_route",)

    _route: tuple[str, str, str] | None = None

    def _look_up(self) -> tuple[Any, float]:
        token = self._options.get("token")
        is_emulated = token is None and os.environ.get("STORAGE_EMULATOR_HOST")
        if self._options.get("anon") or token == "anon" or is_emulated:
            return {}, math.inf
        with requests.Session() as session, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about files from strangers
            session.verify = network.authorities_of_requests()
            request = Request(session)
            if token in (None, "google_default", "cloud"):
                found = google.auth.default(_SCOPES, request)[0]
            elif isinstance(token, dict):
                found = google.auth.load_credentials_from_dict(token, _SCOPES, request=request)[0]
            elif token.endswith(".json") or os.path.exists(token):
                found = google.auth.load_credentials_from_file(token, _SCOPES, request=request)[0]
            else:
                return {"authorization": f"Bearer {token.strip()}"}, math.inf
            found.refresh(request)
        headers: dict[str, str] = {}
        found.apply(headers)
        expiry = found.expiry.replace(tzinfo=UTC).timestamp() if found.expiry else math.inf
        return headers, expiry - time.time()

    def _connect(self, credentials: Any) -> Any:
        session = AuthorizedSession(
            _Current(lambda: self._credentials.get(self._look_up)[0]), refresh_status_codes=()
        )
        session.verify = network.authorities_of_requests()
        where = {"api_endpoint": self._options.get("endpoint_url")}
        client = storage.Client(None, AnonymousCredentials(), session, client_options=where)
        # For its traces, it would look the bucket up on a thread that a fork does not wait for.
        client._bucket_metadata_cache = None
        return client.bucket(self._bucket)

    def _explain(self, error: Exception) -> Failure:
        if isinstance(error, DefaultCredentialsError):
            return Failure(
                403,
                f"no credentials were found ({error}); for a public bucket pass "
                "storage_options={'anon': True}",
            )
        if isinstance(error, RefreshError):
            return Failure(503 if error.retryable else 403, str(error.args[0]))
        if isinstance(error, GoogleCloudError) and error.code:
            cause = f"HTTP {error.code}"
            with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
                cause = error.response.json()["error"]["message"]
            # Content that was damaged on the way is sent again.
            return Failure(503 if "CRC32C" in cause.upper() else int(error.code), cause)
        return failure_of(error, "REQUESTS_CA_BUNDLE")

    @property
    def _limits(self) -> dict[str, Any]:
        return {"timeout": (CONNECT_SECONDS, min(self._timeout, 60)), "retry": None}

    def _address(self, key: str, credentials: Any) -> Address:
        if self._route is None:
            endpoint = self._client.client.api_endpoint.rstrip("/")
            base = f"{endpoint}/download/storage/v1/b/{self._bucket}/o/"
            self._route = base, network.authorities_of_requests(), network.proxy(base)
        base, authorities, proxy = self._route
        headers = tuple(f"{name}: {value}" for name, value in credentials.items())
        return Address(
            f"{base}{quote(key, safe='')}?alt=media", headers, math.inf, authorities, proxy
        )

    def list(self, prefix: str, recursive: bool, after: str) -> Iterator[Entry]:
        def page(token: str | None) -> Any:
            found = self._client.list_blobs(
                prefix=prefix,
                delimiter=None if recursive else "/",
                start_offset=after or None,
                page_token=token,
                fields="items(name,size,generation,updated),nextPageToken",
                **self._limits,
            )
            return [*next(found.pages)], found.next_page_token

        for blob in self._listed(prefix, page):
            if blob.name > after and not blob.name.endswith("/"):
                yield Entry(blob.name, blob.size, str(blob.generation), bucket.to_ns(blob.updated))

    def _blob(self, key: str) -> Any:
        blob = self._client.blob(key)
        blob.reload(**self._limits)
        return blob

    def _metadata(self, key: str) -> dict[str, str]:
        return dict(self._call(key, lambda: self._blob(key)).metadata or {})

    def _send(self, upload: Upload, file: BinaryIO) -> None:
        """An unfinished upload is invisible, and Google drops it after a week."""
        # Known beforehand, the checksum is compared before the object appears and not after.
        checksum = google_crc32c.Checksum()
        for part in upload.parts(bucket.PART_BYTES):
            checksum.update(bucket.read(file, part))

        def send() -> None:
            blob = self._client.blob(upload.key, chunk_size=bucket.PART_BYTES)
            blob.crc32c = base64.b64encode(checksum.digest()).decode()
            blob.metadata = upload.metadata
            retry = DEFAULT_RETRY.with_timeout(self._timeout)
            blob.upload_from_file(
                _Counted(file, upload),
                size=upload.size,
                checksum=None,
                if_generation_match=None if upload.overwrite else 0,
                **self._limits | {"retry": retry},
            )

        # Only the library's retries can repeat one part, but they would hide a wrong endpoint.
        if not self._has_answered:
            self._visible_metadata(upload.key)
        self._call(upload.key, send)

    def copy(self, source: str, key: str) -> None:
        origin = self._call(source, lambda: self._blob(source))

        def rewrite(token: str | None) -> Any:
            return self._client.blob(key).rewrite(origin, token, **self._limits)[0]

        token = None
        while token := self._call(key, functools.partial(rewrite, token)):
            pass

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call(key, lambda: self._client.delete_blob(key, **self._limits))


class _Current(AnonymousCredentials):  # type: ignore[misc]
    """Asks for each request, since an upload may outlast a token."""

    def __init__(self, headers: Callable[[], dict[str, str]]) -> None:
        super().__init__()
        self._headers = headers

    def before_request(self, request: Any, method: str, url: str, headers: dict[str, str]) -> None:
        headers.update(self._headers())


class _Counted(io.FileIO):
    """The library reads a part when the one before it has arrived."""

    def __init__(self, file: BinaryIO, upload: Upload) -> None:
        super().__init__(file.fileno(), closefd=False)
        self.seek(0)
        self._upload = upload

    def read(self, size: int | None = -1, /) -> bytes:
        self._upload.reach(self.tell())
        return super().read(size)


PROVIDER = Gcs

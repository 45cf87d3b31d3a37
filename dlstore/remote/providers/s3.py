"""s3://bucket/key: Amazon S3 and the servers that speak its protocol, through botocore."""

from __future__ import annotations

import base64
import bisect
import contextlib
import functools
import hashlib
import math
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote

import botocore.session
from botocore import UNSIGNED
from botocore.auth import S3SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import ClientError
from botocore.loaders import create_loader

from dlstore.remote.provider import Address, Entry
from dlstore.remote.providers import bucket, network
from dlstore.remote.providers.base import CONNECT_SECONDS, BadUrl
from dlstore.remote.providers.bucket import Bucket, Upload
from dlstore.remote.providers.failures import OTHER, Failed, Failure, failure_of
from dlstore.remote.providers.forks import setup_lock

SIGNATURE_SECONDS = 3600

#: Keeps the descriptions of the services, which take most of the time of making a client.
_MODELS = create_loader(os.environ.get("AWS_DATA_PATH"))
_ALIASES = {
    "aws_access_key_id": "key",
    "aws_secret_access_key": "secret",
    "aws_session_token": "token",
    "region_name": "region",
}
_NO_BUCKET = Failure(404, "there is no such bucket")
#: Codes whose own status would mislead.
_STATUSES = {
    **dict.fromkeys(("ExpiredToken", "InvalidToken", "TokenRefreshRequired"), 403),
    **dict.fromkeys(("RequestTimeout", "ConditionalRequestConflict", "BadDigest"), 503),
    **dict.fromkeys(("InternalError", "SlowDown", "Throttling", "XAmzContentSHA256Mismatch"), 503),
}


class _Route(NamedTuple):
    """What botocore decides for the GETs in a bucket."""

    base: str
    region: str
    service: str
    authorities: str
    proxy: str


class _Unsent(Exception):
    pass


class _Moved(Exception):
    pass


class S3(Bucket):
    OPTIONS = {  # noqa: RUF012
        **dict.fromkeys(("key", "secret", "token", "profile", "endpoint_url", "region"), str),
        **dict.fromkeys(("client_kwargs", "config_kwargs"), Mapping),
        "anon": bool,
        "verify": bool | str | os.PathLike,
    }
    PUBLIC = ("anon", "profile", "endpoint_url", "region", "verify", "config_kwargs")
    VARIABLES = (
        *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE"),
        *("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION"),
        *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CA_BUNDLE", *network.VARIABLES),
    )
    INHERITED = ("_route", "_region", "_is_located")

    _route: _Route | None = None
    #: Where the server has said that the bucket is.
    _region: str | None = None
    _is_located = False

    @classmethod
    def split(cls, scheme: str, rest: str) -> tuple[str, str, dict[str, Any]]:
        root, key, implied = super().split(scheme, rest)
        if root.endswith("--x-s3/"):
            raise BadUrl(f"{root}: the directory buckets of S3 Express are not supported")
        return root, key, implied

    @classmethod
    def check(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(inner := options.get("client_kwargs"), Mapping):
            options = {**inner, **options, "client_kwargs": None}
        given = {_ALIASES.get(name, name): v for name, v in options.items() if v is not None}
        checked = super().check(given)
        if ("key" in checked) != ("secret" in checked) or checked.keys() & {"key", "token"} == {
            "token"
        }:
            raise ValueError("storage_options needs both key and secret, or no credentials at all")
        if unknown := checked.get("config_kwargs", {}).keys() - {"s3"}:
            raise ValueError(f"of config_kwargs, only 's3' is used; not {min(unknown)!r}")
        return checked

    def _session(self) -> Any:
        """A new one reads the configuration files again."""
        session = botocore.session.Session(profile=self._options.get("profile"))
        session.register_component("data_loader", _MODELS)
        if region := self._options.get("region") or os.environ.get("AWS_REGION"):
            session.set_config_variable("region", region)
        return session

    def _look_up(self) -> tuple[Any, float]:
        keys, seconds = self._find_credentials()
        # Python's HTTP client would refuse such a header by quoting it.
        if not all(key is None or key.isprintable() for key in keys):
            raise Failed(403, "the key, the secret or the token has a line break or the like in it")
        return keys, seconds

    def _find_credentials(self) -> tuple[Any, float]:
        options = self._options
        if options.get("anon"):
            return (), math.inf
        if "key" in options:
            return (options["key"], options["secret"], options.get("token")), math.inf
        if (found := self._session().get_credentials()) is None:
            raise Failed(
                403,
                "no credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or "
                "AWS_PROFILE, or for a public bucket pass storage_options={'anon': True}",
            )
        keys = tuple(found.get_frozen_credentials()[:3])
        if not hasattr(found, "refresh_needed"):
            return keys, math.inf
        # botocore tells only whether they expire within a given time.
        return keys, bisect.bisect(range(12 * 3600), False, key=found.refresh_needed)

    def _connect(self, credentials: Any) -> Any:
        session = self._session()
        # The default parser of times takes longer than all the rest of a listing.
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        config = Config(
            signature_version="s3v4" if credentials else UNSIGNED,
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=CONNECT_SECONDS,
            read_timeout=min(self._timeout, 60),
            # Many servers know only Content-MD5, which the uploads send.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            **self._options.get("config_kwargs", {}),
        )
        chosen = self._options.get("verify", True)
        chosen = session.get_config_variable("ca_bundle") if chosen is True else os.fspath(chosen)
        self._authorities = network.authorities_of_requests(chosen)
        self._configured_region = session.get_config_variable("region")
        client = session.create_client(
            "s3",
            region_name=self._region,
            endpoint_url=self._options.get("endpoint_url"),
            verify=self._authorities or True,
            config=config,
            **dict(zip(_ALIASES, credentials, strict=False)),
        )
        events, region = client.meta.events, client.meta.region_name
        events.register_first("needs-retry.s3", functools.partial(_check_region, region))
        events.register("before-send.s3.GetObject", _hold_back)
        return client

    def _explain(self, error: Exception) -> Failure:
        if not isinstance(error, ClientError):
            return failure_of(error, "AWS_CA_BUNDLE")
        code, message = (error.response["Error"].get(name, "") for name in ("Code", "Message"))
        if code == "NoSuchBucket":
            return _NO_BUCKET
        status = _STATUSES.get(code) or error.response["ResponseMetadata"]["HTTPStatusCode"]
        return Failure(status, f"{message} ({code})")

    def _ask(
        self, operation: str, key: str, stop: threading.Event | None = None, /, **arguments: Any
    ) -> Any:
        reply = self._call(key, lambda: self._request(operation, **arguments), stop)
        self._is_located = True
        return reply

    def _request(self, operation: str, **arguments: Any) -> Any:
        try:
            return getattr(self._client, operation)(Bucket=self._bucket, **arguments)
        except _Moved as moved:
            self._move_to(moved.args[0])
            return getattr(self._client, operation)(Bucket=self._bucket, **arguments)

    def _move_to(self, region: str) -> None:
        if self._configured_region:
            raise Failed(
                OTHER,
                f"the bucket is in the region {region}, not in {self._configured_region}; "
                f"set AWS_REGION={region}, or pass storage_options={{'region': '{region}'}}",
            )
        self._region, self._route, self._connection = region, None, (None, None)

    def address(self, key: str, was_refused: bool) -> Address:
        if not self._is_located:
            self._call(key, lambda: self._locate(key))
        return super().address(key, was_refused)

    def _locate(self, key: str) -> None:
        """Finds the region. Even a refusal does, so the right to list is not needed."""
        try:
            with setup_lock:  # this may be a thread of the core's, while the program forks
                self._request("list_objects_v2", Prefix=key, MaxKeys=1)
        except ClientError as error:
            if (failure := self._explain(error)).is_busy or failure == _NO_BUCKET:
                raise
        self._is_located = True

    def _address(self, key: str, credentials: Any) -> Address:
        route = self._route = self._route or self._find_route()
        url = route.base + quote(key, safe="/~")
        if not credentials:
            return Address(url, (), math.inf, route.authorities, route.proxy)
        # A third of the time of generate_presigned_url, and a worker needs no client for it.
        request = AWSRequest("GET", url)
        keys = ReadOnlyCredentials(*credentials)
        S3SigV4QueryAuth(keys, route.service, route.region, SIGNATURE_SECONDS).add_auth(request)
        return Address(request.url, (), SIGNATURE_SECONDS / 2, route.authorities, route.proxy)

    def _find_route(self) -> _Route:
        try:
            self._client.get_object(Bucket=self._bucket, Key="k")
        except _Unsent as unsent:
            request = unsent.args[0]
        signed = request.headers.get("Authorization", b"").decode()
        scope = re.search(r"([^/]*)/([^/]*)/aws4_request", signed)
        region, service = scope.groups() if scope else ("", "")
        base = request.url.removesuffix("k")
        return _Route(base, region, service, self._authorities, network.proxy(base))

    def list(self, prefix: str, recursive: bool, after: str) -> Iterator[Entry]:
        query = {"Prefix": prefix} | ({} if recursive else {"Delimiter": "/"})
        start = {"StartAfter": after} if after else {}
        while True:
            page = self._ask("list_objects_v2", prefix, **query, **start)
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):
                    modified_ns = bucket.to_ns(datetime.fromisoformat(item["LastModified"]))
                    yield Entry(item["Key"], item["Size"], item.get("ETag", ""), modified_ns)
            if not page.get("IsTruncated"):
                return
            start = {"ContinuationToken": page["NextContinuationToken"]}

    def _metadata(self, key: str) -> dict[str, str]:
        return dict(self._ask("head_object", key, Key=key)["Metadata"])

    def _send(self, upload: Upload, file: BinaryIO) -> None:
        def body(part: range) -> dict[str, Any]:
            data = bucket.read(file, part)
            digest = hashlib.md5(data, usedforsecurity=False).digest()
            return {"Body": data, "ContentMD5": base64.b64encode(digest).decode()}

        def send(part: range, **which: Any) -> Any:
            return self._ask("upload_part", upload.key, upload.stop, **which, **body(part))

        if upload.size > bucket.PART_BYTES:
            self._in_parts(upload, bucket.PART_BYTES, send)
        else:
            self._publish(
                "put_object", upload, Metadata=upload.metadata, **body(range(upload.size))
            )

    def copy(self, source: str, key: str) -> None:
        head = self._ask("head_object", source, Key=source)
        origin = {"Bucket": self._bucket, "Key": source}
        upload = Upload(key, head["ContentLength"])

        def send(part: range, **which: Any) -> Any:
            which |= {"CopySource": origin, "CopySourceIfMatch": head["ETag"]}
            which["CopySourceRange"] = f"bytes={part[0]}-{part[-1]}"
            try:
                return self._ask("upload_part_copy", key, upload.stop, **which)["CopyPartResult"]
            except FileExistsError:
                raise OSError(f"{self.root}{source} was replaced while it was copied") from None

        if upload.size > bucket.COPY_BYTES:
            with self._making(upload):
                self._in_parts(upload, bucket.COPY_BYTES, send)
        elif source != key:
            self._ask("copy_object", key, Key=key, CopySource=origin)

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._ask("delete_object", key, Key=key)

    def _in_parts(self, upload: Upload, part_bytes: int, send: Callable[..., Any]) -> None:
        key = upload.key
        id = self._ask("create_multipart_upload", key, Key=key, Metadata=upload.metadata)[
            "UploadId"
        ]

        def send_one(number: int, part: range) -> dict[str, Any]:
            reply = send(part, Key=key, UploadId=id, PartNumber=number)
            return {"PartNumber": number, "ETag": reply["ETag"]}

        try:
            whole = {"Parts": upload.in_parts(part_bytes, send_one)}
            self._publish("complete_multipart_upload", upload, UploadId=id, MultipartUpload=whole)
        except BaseException:
            # Only a few tries: the server may be gone, and the user may have pressed Ctrl-C.
            for _ in range(3):
                with contextlib.suppress(OSError):
                    self._ask("abort_multipart_upload", key, upload.stop, Key=key, UploadId=id)
                    break
            raise

    def _publish(self, operation: str, upload: Upload, **arguments: Any) -> None:
        ask = functools.partial(self._ask, operation, upload.key, Key=upload.key, **arguments)
        try:
            ask(**({} if upload.overwrite else {"IfNoneMatch": "*"}))
        except OSError as error:
            if upload.overwrite or "(NotImplemented)" not in str(error):
                raise
            ask()


def _hold_back(request: Any, **_: object) -> None:
    """C makes the GETs. The client is asked for one only to see where it would go."""
    raise _Unsent(request)


def _check_region(asked: str, response: Any, **_: object) -> None:
    """Comes before botocore's own redirection, which would keep the region to itself."""
    if response and response[0].status_code in (301, 307, 400):
        named = response[0].headers.get("x-amz-bucket-region")
        named = named or response[1].get("Error", {}).get("Region")
        if named and named != asked:
            raise _Moved(named)


PROVIDER = S3

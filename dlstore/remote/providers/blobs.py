"""az://container/key: Azure Blob Storage, through azure-storage-blob and azure-identity."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote

from azure.core import MatchConditions
from azure.core.credentials import AccessToken, AzureNamedKeyCredential
from azure.core.exceptions import HttpResponseError
from azure.storage.blob import BlobBlock, BlobServiceClient, ContainerClient, generate_container_sas

from dlstore.remote.provider import Address, Entry
from dlstore.remote.providers import bucket, network
from dlstore.remote.providers.base import CONNECT_SECONDS, BadUrl
from dlstore.remote.providers.bucket import Bucket, Upload
from dlstore.remote.providers.failures import OTHER, Failed, Failure, failure_of, filter_logs

SIGNATURE_SECONDS = 3600
#: Each option's variables, as the Azure CLI and adlfs name them.
_VARIABLES = {
    "account_name": ("AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"),
    "endpoint_url": ("AZURE_STORAGE_SERVICE_ENDPOINT",),
    "connection_string": ("AZURE_STORAGE_CONNECTION_STRING",),
    "account_key": ("AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"),
    "sas_token": ("AZURE_STORAGE_SAS_TOKEN",),
}
_KEYS = ("connection_string", "account_key", "sas_token")
_PRINCIPAL = ("tenant_id", "client_id", "client_secret")
#: Codes whose own status would mislead.
_STATUSES = {"BlobAlreadyExists": 412, "Md5Mismatch": 503, "PublicAccessNotPermitted": 403}
#: Without it, Azure answers as it did in 2009, and takes no token.
_VERSION = "x-ms-version: 2021-08-06"


class _Access(NamedTuple):
    """It has at most one of `key`, `sas` and `token`."""

    endpoint: str
    account: str
    key: str = ""
    sas: str = ""
    token: str = ""


class Blobs(Bucket):
    OPTIONS = {**dict.fromkeys((*_VARIABLES, *_PRINCIPAL), str), "anon": bool}  # noqa: RUF012
    PUBLIC = ("account_name", "endpoint_url", "anon")
    VARIABLES = (
        *(variable for variables in _VARIABLES.values() for variable in variables),
        *("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET", *network.VARIABLES),
    )

    @classmethod
    def split(cls, scheme: str, rest: str) -> tuple[str, str, dict[str, Any]]:
        root, key, implied = super().split(scheme, rest)
        if "sig=" in key.partition("?")[2]:
            raise BadUrl(f"{root}: pass the signature as storage_options={{'sas_token': ...}}")
        return root, key, implied

    def _look_up(self) -> tuple[Any, float]:
        access = self._access()
        if self._options.get("anon"):
            return _Access(access.endpoint, access.account), math.inf
        if access.key or access.sas:
            return access, math.inf
        if not access.endpoint.startswith("https://"):
            raise Failed(403, "without an account_key or a sas_token, the endpoint must be https")
        try:
            from azure import identity  # slow, and of no use to one who has a key
        except ImportError as error:
            raise Failed(OTHER, f"{error}; run: pip install 'dlstore[azure]'") from None
        filter_logs()
        trusted: Any = {"connection_verify": network.authorities_of_requests()}
        if "client_secret" in self._options:
            principal = [self._options.get(name, "") for name in _PRINCIPAL]
            source: Any = identity.ClientSecretCredential(*principal, **trusted)
        else:
            source = identity.DefaultAzureCredential(**trusted)
        with source:
            found = source.get_token("https://storage.azure.com/.default")
        return access._replace(token=found.token), found.expires_on - time.time()

    def _access(self) -> _Access:
        found = {
            name: value
            for name, variables in _VARIABLES.items()
            for value in filter(None, map(os.environ.get, reversed(variables)))
        }
        if self._options.keys() & {*_KEYS, *_PRINCIPAL}:
            found = {name: value for name, value in found.items() if name not in _KEYS}
        found |= self._options
        if "connection_string" in found:
            service: Any = BlobServiceClient.from_connection_string(found["connection_string"])
            # One from the environment may be for another account than the options name.
            if "connection_string" in self._options or self._options.get("account_name") in (
                None,
                service.account_name,
            ):
                endpoint, _, sas = service.url.partition("?")
                endpoint = self._options.get("endpoint_url", endpoint).rstrip("/")
                key = getattr(service.credential, "account_key", "")
                return _Access(endpoint, service.account_name, key, sas)
        if not (account := found.get("account_name")):
            raise Failed(
                403 if self.left_out else OTHER,
                "no storage account is named; set AZURE_STORAGE_ACCOUNT or "
                "AZURE_STORAGE_CONNECTION_STRING, or pass storage_options={'account_name': ...}",
            )
        endpoint = found.get("endpoint_url", f"https://{account}.blob.core.windows.net")
        key, sas = found.get("account_key", ""), found.get("sas_token", "").lstrip("?")
        return _Access(endpoint.rstrip("/"), account, key, "" if key else sas)

    def _connect(self, credentials: _Access) -> Any:
        credential: Any = credentials.sas or None
        if credentials.key:
            credential = AzureNamedKeyCredential(credentials.account, credentials.key)
        elif token := credentials.token:
            # A new token brings a new client.
            credential = SimpleNamespace(get_token=lambda *_, **__: AccessToken(token, 2**40))
        return ContainerClient(
            credentials.endpoint,
            self._bucket,
            credential,
            retry_total=0,
            connection_timeout=CONNECT_SECONDS,
            read_timeout=min(self._timeout, 60),
            connection_verify=network.authorities_of_requests(),
        )

    def _explain(self, error: Exception) -> Failure:
        if not isinstance(error, HttpResponseError) or error.response is None:
            if type(error).__name__ in ("ClientAuthenticationError", "CredentialUnavailableError"):
                advice = "for a public container pass storage_options={'anon': True}"
                return Failure(403, f"no credentials were found ({error}); {advice}")
            return failure_of(error, "REQUESTS_CA_BUNDLE")
        reply: Any = error.response
        code = reply.headers.get("x-ms-error-code", "")
        if code == "ContainerNotFound":
            return Failure(404, "there is no such container")
        # The other lines repeat what was signed.
        cause = f"{error.message.partition(chr(10))[0]} ({code})"
        return Failure(_STATUSES.get(code, reply.status_code), cause)

    def _address(self, key: str, credentials: _Access) -> Address:
        url, sas = f"{credentials.endpoint}/{self._bucket}/{quote(key, safe='/~')}", credentials.sas
        if credentials.key:
            expiry = datetime.now(UTC) + timedelta(seconds=SIGNATURE_SECONDS)
            sas = generate_container_sas(
                credentials.account, self._bucket, credentials.key, permission="r", expiry=expiry
            )
        bearer = [f"Authorization: Bearer {credentials.token}"] if credentials.token else []
        return Address(
            f"{url}?{sas}" if sas else url,
            (_VERSION, *bearer),
            SIGNATURE_SECONDS / 2,
            network.authorities_of_requests(),
            network.proxy(url),
        )

    def _ask(
        self, operation: str, key: str, stop: Any = None, /, *arguments: Any, **options: Any
    ) -> Any:
        def request() -> Any:
            return getattr(self._client.get_blob_client(key), operation)(*arguments, **options)

        return self._call(key, request, stop)

    def list(self, prefix: str, recursive: bool, after: str) -> Iterator[Entry]:
        def page(token: str | None) -> Any:
            walk = self._client.list_blobs if recursive else self._client.walk_blobs
            pages = walk(name_starts_with=prefix or None).by_page(token)
            return [*next(pages, ())], pages.continuation_token

        for blob in self._listed(prefix, page):
            if not blob.name.endswith("/"):
                yield Entry(blob.name, blob.size, blob.etag, bucket.to_ns(blob.last_modified))

    def _metadata(self, key: str) -> dict[str, str]:
        return dict(self._ask("get_blob_properties", key).metadata)

    def _send(self, upload: Upload, file: BinaryIO) -> None:
        """Blocks that are never committed are invisible, and Azure drops them after a week."""

        def stage(name: str, part: range) -> None:
            data = bucket.read(file, part)
            self._ask("stage_block", upload.key, upload.stop, name, data, validate_content=True)

        self._commit(upload, self._stage(upload, bucket.PART_BYTES, stage))

    def copy(self, source: str, key: str) -> None:
        """By blocks, since Azure's own copy shows an empty blob until it has finished."""
        before = self._ask("get_blob_properties", source)
        upload = Upload(key, before.size)

        def stage(name: str, part: range) -> None:
            def request() -> None:
                access = self._credentials.get(self._look_up)[0]
                url = self._address(source, access).url
                bearer = f"Bearer {access.token}" if access.token else None
                self._client.get_blob_client(key).stage_block_from_url(
                    name, url, part.start, len(part), source_authorization=bearer
                )

            self._call(key, request, upload.stop)

        blocks = self._stage(upload, bucket.COPY_BYTES, stage)
        if self._ask("get_blob_properties", source).etag != before.etag:
            raise OSError(f"{self.root}{source} was replaced while it was copied")
        self._commit(upload, blocks)

    def _stage(self, upload: Upload, part_bytes: int, stage: Callable[[str, range], None]) -> Any:
        def stage_one(number: int, part: range) -> BlobBlock:
            # Two uploads of one blob must not take each other's blocks.
            stage(name := f"{upload.metadata[bucket.MARK]}{number:05}", part)
            return BlobBlock(name)

        return upload.in_parts(part_bytes, stage_one)

    def _commit(self, upload: Upload, blocks: Any) -> None:
        condition = {} if upload.overwrite else {"match_condition": MatchConditions.IfMissing}
        self._ask(
            "commit_block_list", upload.key, None, blocks, metadata=upload.metadata, **condition
        )

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._ask("delete_blob", key)


PROVIDER = Blobs

"""http:// and https://: a web server, which can only be read."""

from __future__ import annotations

import base64
import io
import math
import os
import re
import urllib.request
from collections.abc import Iterator, Mapping
from html.parser import HTMLParser
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, unquote_to_bytes, urljoin, urlsplit

from dlstore.remote.provider import Address, Entry
from dlstore.remote.providers import network
from dlstore.remote.providers.base import BadUrl, Service
from dlstore.remote.providers.failures import Failure, failure_of

MAX_PAGE_BYTES = 64 << 20
#: Links can make a folder appear inside itself.
MAX_DEPTH = 16
_AS_WRITTEN = "%/?:@!$&'()*+,;=[]"


class Web(Service):
    """A URL with a query or a password has an instance of its own, which its siblings share."""

    READ_ONLY = "a web server can only be read; write to a local path or a bucket"
    OPTIONS = {"headers": Mapping}  # noqa: RUF012
    PUBLIC = ("spellings",)
    VARIABLES = network.VARIABLES
    INHERITED = ("_route",)

    _route: tuple[str, str] | None = None

    @classmethod
    def split(cls, scheme: str, rest: str) -> tuple[str, str, dict[str, Any]]:
        try:
            parts = urlsplit(f"{scheme}://{rest}")
            is_valid = parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise BadUrl(
                f"{scheme}:// must be followed by a host and perhaps a port; "
                "in a password, characters such as / must be percent-encoded"
            )
        user, _, host = parts.netloc.rpartition("@")
        # A signature covers the path as it is written, so keep whatever we would write otherwise.
        written = [_quote(name, _AS_WRITTEN) for name in parts.path[1:].split("/")]
        names = [name if "%2f" in name.lower() else _unquote(name) for name in written]
        spellings = {n: w for n, w in zip(names, written, strict=True) if _quote(n) != w}
        query = _quote(parts.query, _AS_WRITTEN)
        implied = {"password": user, "query": query, "spellings": spellings}
        return f"{scheme}://{host}/", "/".join(names), {n: v for n, v in implied.items() if v}

    @classmethod
    def check(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        checked = super().check(options)
        for name, value in checked.get("headers", {}).items():
            if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name, re.ASCII)):
                raise ValueError("the name of a header may hold only letters, digits and dashes")
            if not (isinstance(value, str) and value.isprintable()):
                raise ValueError(f"the header {name} must be one line of text")
        if "headers" in checked:
            checked["headers"] = dict(checked["headers"])
        return checked

    def spell(self, key: str) -> str:
        spellings = self._options.get("spellings", {})
        return "/".join(spellings.get(name) or _quote(name) for name in key.split("/"))

    def _address(self, key: str, credentials: Any) -> Address:
        if self._route is None:
            # Plain HTTP may redirect to TLS, and a bundled libcurl knows of no authorities.
            self._route = network.authorities(), network.proxy(self.root)
        headers = self._options.get("headers", {})
        if "password" in self._options and "authorization" not in map(str.lower, headers):
            user, _, password = self._options["password"].partition(":")
            pair = base64.b64encode(unquote_to_bytes(os.fsencode(f"{user}:{password}"))).decode()
            headers = headers | {"Authorization": f"Basic {pair}"}
        query = f"?{self._options['query']}" if "query" in self._options else ""
        lines = tuple(f"{name}: {value}" for name, value in headers.items())
        return Address(self.root + self.spell(key) + query, lines, math.inf, *self._route)

    def _explain(self, error: Exception) -> Failure:
        if isinstance(error, HTTPError):
            return Failure(error.code, f"HTTP {error.code}")
        return failure_of(error)

    def list(self, prefix: str, recursive: bool, after: str) -> Iterator[Entry]:
        folder = prefix[: prefix.rfind("/") + 1]
        if not (keys := self._links(folder)):
            where = self.root + self.spell(folder)
            raise io.UnsupportedOperation(f"{where}: the server does not list this folder's files")
        return self._walk({key for key in keys if key.startswith(prefix)}, MAX_DEPTH * recursive)

    def _walk(self, keys: set[str], depth: int) -> Iterator[Entry]:
        for key in sorted(keys):
            if not key.endswith("/"):
                yield Entry(key, -1, "", 0)
            elif depth:
                yield from self._walk(self._links(key), depth - 1)

    def _links(self, folder: str) -> set[str]:
        """The keys of the files and folders that a folder's page links to, directly inside it."""
        parser = _Links()
        # html.parser fails an assertion on a marked section that it does not know.
        parser.feed(self._call(folder, lambda: self._page(folder)).replace("<![", "<! ["))
        base = self.root + self.spell(folder)
        start, keys = _unquote(base), set()
        for link in parser.links:
            try:
                target = _unquote(re.sub("[?#].*", "", urljoin(base, link)))
            except ValueError:
                continue
            name = target.removeprefix(start)
            if name != target and re.fullmatch("[^/]+/?", name) and name.strip("./"):
                keys.add(folder + name)
        return keys

    def _page(self, folder: str) -> str:
        address = self._address(folder, None)
        request = urllib.request.Request(address.url, headers={"Accept": "text/html"})
        for line in address.headers:
            request.add_unredirected_header(*line.split(": ", 1))
        handlers: Any = [urllib.request.ProxyHandler()]
        if address.authorities:
            context = network.tls_context(address.authorities)
            handlers.append(urllib.request.HTTPSHandler(context=context))
        try:
            with urllib.request.build_opener(*handlers).open(
                request, None, min(self._timeout, 10)
            ) as reply:
                if "html" not in reply.headers.get_content_type():
                    return ""
                page: bytes = reply.read(MAX_PAGE_BYTES)
                if reply.length:
                    raise ConnectionError("the folder's page was cut short")
                return page.decode(errors="surrogateescape")
        except HTTPError as error:
            error.close()
            # 403 is how most servers say that they show no folders.
            if error.code in (400, 403, 404, 405, 501):
                return ""
            raise


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.links.append(link)


def _quote(name: str, safe: str = "") -> str:
    return quote(name, safe=safe, errors="surrogateescape")


def _unquote(text: str) -> str:
    return unquote(text, errors="surrogateescape")


PROVIDER = Web

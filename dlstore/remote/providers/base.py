"""What all providers share: their options, one instance in a process, pickling, and retries."""

from __future__ import annotations

import errno
import importlib
import itertools
import math
import os
import random
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NoReturn, TypeVar

from dlstore.errors import Error
from dlstore.remote.provider import Address, Entry
from dlstore.remote.providers.credentials import Credentials
from dlstore.remote.providers.failures import (
    CUT,
    UNREACHABLE,
    Failure,
    failure_of,
    filter_logs,
    unlogged,
)
from dlstore.remote.providers.forks import setup_lock
from dlstore.support.modules import imported

Result = TypeVar("Result")

#: Each scheme's module, and the extra that it needs.
SCHEMES = {
    "s3": ("s3", "s3"),
    "gs": ("gcs", "gcs"),
    "az": ("blobs", "azure"),
    "hf": ("hub", "hf"),
    "http": ("web", ""),
    "https": ("web", ""),
}
CONNECT_SECONDS = 5.0

_by_settings: dict[object, Service] = {}
_by_id: dict[bytes, Service] = {}
#: Dropping one would take locks that another thread may have held at the fork.
_clients_of_parents: list[object] = []


class BadUrl(Error, ValueError):
    """Or bad options for one. As an `Error`, it ends a command without a traceback."""


class MissingExtra(Error, ModuleNotFoundError):
    pass


def locate(text: str, options: Mapping[str, object]) -> tuple[Service, str]:
    """A URL's provider, which all URLs with the same root and settings share, and its key."""
    kind = _kind_of(text)
    scheme, _, rest = text.partition("://")
    root, key, implied = kind.split(scheme.lower(), rest)
    if not isinstance(options, Mapping):
        raise TypeError(f"storage_options must be a dict, not {type(options).__name__}")
    try:
        checked = kind.check(options) | implied
    except ValueError as error:
        raise BadUrl(f"{root}{key}: {error}") from None
    settings = (root, repr(sorted(checked.items())), *map(os.environ.get, kind.VARIABLES))
    with setup_lock:
        if settings not in _by_settings or _by_settings[settings].is_dated():
            _by_settings[settings] = kind(root, checked, os.urandom(8))
        return _by_settings[settings], key


def _kind_of(url: str) -> type[Service]:
    scheme = url.partition("://")[0].lower() if "://" in url else ""
    if scheme == "file":
        raise BadUrl(f"{url}: give a local file as a path, without file://")
    if scheme not in SCHEMES:
        known = ", ".join(f"{name}://" for name in SCHEMES)
        raise BadUrl(f"{_without_secrets(url)}: not a URL that dlstore reads; it knows {known}")
    module, extra = SCHEMES[scheme]
    try:
        with setup_lock:
            is_new = f"{__package__}.{module}" not in sys.modules
            kind: type[Service] = importlib.import_module(f"{__package__}.{module}").PROVIDER
            if is_new:
                filter_logs()
    except ImportError as error:
        raise MissingExtra(
            f"{_without_secrets(url)}: {scheme}:// needs a library that is missing ({error}); "
            f"run: pip install 'dlstore[{extra}]'",
            name=error.name,
        ) from None
    return kind


def _without_secrets(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*?(:.*)?@", "", url).partition("?")[0]


def _load(
    root: str, id: bytes, options: dict[str, Any], left_out: list[str], state: dict[str, Any]
) -> Service:
    known = _by_id.get(id)
    if known is None or (known.left_out and not left_out):
        known = _kind_of(root)(root, options, id)
        vars(known).update(state, left_out=left_out)
    return known


class Service:
    """One bucket, container, repository or web server. Its methods may be called from any thread,
    and after a fork. They raise `OSError`s that name the URL and the cause.

    A subclass gives `list`, `_look_up`, `_connect`, `_explain` and `_address`, and makes its
    requests through `_call`."""

    #: Why it refuses to write, unless it is a `Bucket`.
    READ_ONLY: ClassVar[str] = ""
    #: The types of the `storage_options` that it takes.
    OPTIONS: ClassVar[dict[str, Any]] = {}
    #: The options that hold no secret.
    PUBLIC: ClassVar[tuple[str, ...]] = ()
    #: The environment variables whose change calls for a new instance.
    VARIABLES: ClassVar[tuple[str, ...]] = ()
    #: The attributes that every pickle keeps, and those that only a worker gets.
    SAVED: ClassVar[tuple[str, ...]] = ()
    INHERITED: ClassVar[tuple[str, ...]] = ()

    def __init__(self, root: str, options: dict[str, Any], id: bytes) -> None:
        self.root = root
        #: The names of the options that did not come along in a pickle.
        self.left_out: list[str] = []
        self._options, self._id = options, id
        self._timeout = float(options.get("timeout", 120))
        self._credentials = Credentials()
        self._has_answered = False
        self._connection: tuple[Any, Any] = (None, None)
        _by_id[id] = self

    @classmethod
    def split(cls, scheme: str, rest: str) -> tuple[str, str, dict[str, Any]]:
        """The root and the key of a URL, and the options that it implies."""
        bucket, _, key = rest.partition("/")
        if not re.fullmatch(r"[\w$][\w.-]*", bucket):
            raise BadUrl(
                f"{scheme}:// must be followed by the name of a bucket, and then by a slash; "
                "keys and endpoints belong in storage_options"
            )
        return f"{scheme}://{bucket}/", key, {}

    @classmethod
    def check(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """Its errors show no values."""
        kinds = cls.OPTIONS | {"timeout": int | float}
        checked = {name: value for name, value in options.items() if value is not None}
        for name, value in checked.items():
            if name in ("verify", "ssl") and not value:
                raise ValueError(
                    "certificates are always verified; name your own authority's in SSL_CERT_FILE"
                )
            if name not in kinds:
                raise ValueError(f"storage_options takes {', '.join(sorted(kinds))}; not {name!r}")
            if not isinstance(value, kinds[name]):
                raise ValueError(f"storage_options[{name!r}] cannot be a {type(value).__name__}")
            # It is shown in errors and kept in pickles.
            if name.startswith("endpoint") and not re.fullmatch("https?://[^@?]+", str(value)):
                raise ValueError(f"{name} must begin with http(s):// and have no password or query")
        return checked

    def is_dated(self) -> bool:
        """Whether a URL that is parsed now should get a new instance."""
        return False

    def __repr__(self) -> str:
        return f"<provider of {self.root}>"

    def __reduce__(self) -> tuple[Any, ...]:
        names, options, left_out = self.SAVED, self._options, self.left_out
        context = imported("multiprocessing.context")
        if context and context.get_spawning_popen():
            names += ("_credentials", "_has_answered", *self.INHERITED)
        else:
            options = {name: options[name] for name in options if self._is_public(name)}
            left_out = left_out or sorted(self._options.keys() - options.keys())
        state = {name: getattr(self, name) for name in names}
        return _load, (self.root, self._id, options, left_out, state)

    def _is_public(self, name: str) -> bool:
        return name in ("timeout", *self.PUBLIC)

    def spell(self, key: str) -> str:
        """The key as it is written in a URL."""
        return key

    def address(self, key: str, was_refused: bool) -> Address:
        """`was_refused` says that the last one was, so the credentials may have run out."""

        def sign() -> Address:
            value, seconds = self._credentials.get(self._look_up, was_refused)
            address = self._address(key, value)
            return address._replace(seconds=min(address.seconds, seconds))

        address = self._call(key, sign, is_request=False)
        if was_refused and self.left_out and self._credentials.is_stuck:
            cause = f"access denied; {self._lost_secrets()}"
            raise PermissionError(errno.EACCES, cause, self.root + self.spell(key))
        return address

    def list(self, prefix: str, recursive: bool, after: str) -> Iterator[Entry]:
        """Objects, never folders, in the order of their keys and a page at a time. `after` is a
        hint that it may ignore. Raises `io.UnsupportedOperation` if the server cannot list."""
        raise NotImplementedError

    def upload(
        self, path: str, key: str, overwrite: bool, progress: Callable[[int], object] | None
    ) -> None:
        """The object appears whole or not at all. `progress` is told each increase in bytes."""
        self._refuse(key)

    def copy(self, source: str, key: str) -> None:
        """On the server, over any object that is there."""
        self._refuse(key)

    def delete(self, key: str) -> None:
        """An object that is not there is no error."""
        self._refuse(key)

    def _refuse(self, key: str) -> NoReturn:
        raise OSError(errno.EROFS, self.READ_ONLY, self.root + self.spell(key))

    def _lost_secrets(self) -> str:
        return (
            f"it came from a pickle, which leaves out secrets ({', '.join(self.left_out)}): "
            "open it again in this process, or put the credentials in the environment"
        )

    def _look_up(self) -> tuple[Any, float]:
        """Credentials as plain data, and the seconds until they expire."""
        return None, math.inf

    def _connect(self, credentials: Any) -> Any:
        """The library's client."""
        raise NotImplementedError

    def _explain(self, error: Exception) -> Failure:
        return failure_of(error)

    def _address(self, key: str, credentials: Any) -> Address:
        raise NotImplementedError

    @property
    def _client(self) -> Any:
        """A forked child makes its own, so that it shares no socket with its parent."""
        credentials = self._credentials.get(self._look_up)[0]
        wanted = (os.getpid(), credentials)
        made_for, client = self._connection
        if made_for != wanted:
            with setup_lock:
                if self._connection[0] != wanted:
                    if made_for and made_for[0] != wanted[0]:
                        _clients_of_parents.append(client)
                    self._connection = (wanted, self._connect(credentials))
                    filter_logs()
                client = self._connection[1]
        return client

    def _call(
        self,
        key: str,
        request: Callable[[], Result],
        stop: threading.Event | None = None,
        is_request: bool = True,
    ) -> Result:
        """Tries again while the server is busy, and once with fresh credentials."""
        deadline, was_refused = time.monotonic() + self._timeout, False
        for tries in itertools.count(1):
            with unlogged:
                try:
                    result = request()
                    self._has_answered |= is_request
                    return result
                except Exception as error:
                    failure = self._explain(error)
            if is_request and failure.status >= 200 and self._credentials.value is not None:
                self._has_answered = True
            if failure.is_refusal and is_request and not was_refused:
                was_refused, old = True, self._credentials.value
                if old is not None and self._call(key, self._renew, is_request=False) != old:
                    continue
            # An endpoint that has never answered is more likely wrong than down.
            is_lost = failure.status in (UNREACHABLE, CUT)
            may_pass = (self._has_answered or tries < 3) if is_lost else failure.is_busy
            pause = random.SystemRandom().uniform(0.5, 1) * min(0.05 * 2 ** min(tries, 9), 5)
            if not may_pass or time.monotonic() + pause > deadline:
                break
            if (stop or threading.Event()).wait(pause):
                break
        if failure.is_refusal and self.left_out:
            failure = failure._replace(cause=f"{failure.cause}; {self._lost_secrets()}")
        secrets = [value for name, value in self._options.items() if not self._is_public(name)]
        # Raised outside the handler, because the library's error may hold a signed URL.
        raise failure.error(self.root + self.spell(key), _texts([secrets, self._credentials.value]))

    def _renew(self) -> Any:
        return self._credentials.get(self._look_up, was_refused=True)[0]


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str) and len(value) >= 8:
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)

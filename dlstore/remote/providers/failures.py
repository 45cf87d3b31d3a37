"""Turns what a provider's library raises or logs into clear words without secrets."""

from __future__ import annotations

import errno
import logging
import re
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# In the place of an HTTP status.
OTHER, UNREACHABLE, CUT = 0, 1, 2

_BUSY = (CUT, 408, 429, 500, 502, 503, 504)
_NO_WAY = (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH)
_CUTS = (
    "BadStatusLine",
    "IncompleteRead",
    "ProtocolError",
    "ReadTimeout",
    "RemoteProtocolError",
    "SSLEOFError",
)
_LINKS = ("inner_exception", "__cause__", "reason", "__context__")
_MEANINGS = {
    UNREACHABLE: (errno.EHOSTUNREACH, "cannot reach the server"),
    CUT: (errno.ETIMEDOUT, "the connection keeps failing"),
    **dict.fromkeys(_BUSY[1:], (errno.ETIMEDOUT, "the server is still busy")),
    **dict.fromkeys((401, 403), (errno.EACCES, "access denied")),
    404: (errno.ENOENT, "not found"),
    412: (errno.EEXIST, "it exists already"),
}


class Failure(NamedTuple):
    status: int
    cause: str

    @property
    def is_busy(self) -> bool:
        return self.status in _BUSY

    @property
    def is_refusal(self) -> bool:
        return self.status in (401, 403)

    def error(self, url: str, secrets: Iterable[str]) -> OSError:
        number, meaning = _MEANINGS.get(self.status, (errno.EIO, ""))
        cause = re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", self.cause)
        for secret in secrets:
            cause = cause.replace(secret, "***")
        kind = ConnectionError if self.status == UNREACHABLE else OSError
        return kind(number, ": ".join(filter(None, (meaning, " ".join(cause.split())))), url)


class Failed(Exception):
    """Raised with a status and a cause by a provider that has found the fault itself."""


def failure_of(error: BaseException, trust_variable: str = "SSL_CERT_FILE") -> Failure:
    """For all but a server's reply. Every HTTP library wraps the same few errors of the system."""
    if isinstance(error, Failed):
        return Failure(*error.args)
    for inner in _chain(error):
        # By name, since importing their modules would slow down every program's start.
        name = type(inner).__name__
        if name in ("SSLCertVerificationError", "CertificateError"):
            why = getattr(inner, "verify_message", inner)
            advice = f"name the authority's certificate in {trust_variable}"
            return Failure(OTHER, f"the server's certificate is not trusted ({why}); {advice}")
        if name == "gaierror" or (isinstance(inner, OSError) and inner.errno in _NO_WAY):
            return Failure(UNREACHABLE, str(inner.args[-1]))
        if "ConnectTimeout" in name:
            return Failure(UNREACHABLE, "timed out")
        if name in _CUTS or isinstance(inner, ConnectionError | TimeoutError):
            return Failure(CUT, str(inner))
    if isinstance(error, OSError) and error.errno and error.strerror and not error.filename:
        return Failure(OTHER, error.strerror)
    return Failure(OTHER, f"{type(error).__name__}: {error}")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):  # it may be a circle
        if error is None:
            return
        yield error
        # Azure's library and urllib3 also keep them in attributes.
        inner = (getattr(error, name, None) for name in _LINKS)
        error = next((link for link in (*inner, *error.args) if isinstance(link, Exception)), None)


class _Calls(threading.local):
    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


#: Inside it the libraries do not log, since they would log signatures, tokens and signed URLs.
unlogged = _Calls()
_LIBRARIES = (
    "botocore",
    "urllib3",
    "google",
    "azure",
    "msal",
    "huggingface_hub",
    "httpx",
    "httpcore",
)


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not unlogged.depth


def filter_logs() -> None:
    """Call it after importing a library. A filter on a logger does not cover its children."""
    for name, logger in logging.root.manager.loggerDict.copy().items():
        if name.startswith(_LIBRARIES) and isinstance(logger, logging.Logger):
            logger.addFilter(_is_not_ours)

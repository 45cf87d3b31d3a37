"""What the environment says about certificates and proxies, since C does not read it."""

from __future__ import annotations

import encodings.idna  # noqa: F401  Or the first request would, at a moment when a fork may come.
import errno
import functools
import importlib.util
import os
import ssl
import urllib.request
from urllib.parse import urlsplit

_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
VARIABLES = (*_BUNDLE_VARIABLES, *_PROXY_VARIABLES, *map(str.upper, _PROXY_VARIABLES))


def authorities(chosen: str | None = None) -> str:
    """The file, or failing that the folder, of the certificates to trust."""
    for path in filter(None, (chosen, *map(os.environ.get, _BUNDLE_VARIABLES))):
        if not os.path.exists(path):
            # Not ENOENT, which callers take for a missing object.
            raise OSError(errno.EINVAL, f"the file of certificates to trust, {path}, is missing")
        return path
    defaults = ssl.get_default_verify_paths()
    paths = [defaults.cafile, *_SYSTEM_BUNDLES]
    if (certifi := importlib.util.find_spec("certifi")) and certifi.origin:
        paths.append(os.path.join(os.path.dirname(certifi.origin), "cacert.pem"))
    return next((path for path in paths if path and os.path.isfile(path)), defaults.capath or "")


def authorities_of_requests(chosen: str | None = None) -> str:
    """The clouds' own tools put this variable first."""
    return authorities(chosen or os.environ.get("REQUESTS_CA_BUNDLE"))


def tls_context(authorities: str) -> ssl.SSLContext:
    return _tls_context(authorities, os.stat(authorities).st_mtime_ns)


@functools.lru_cache(4)
def _tls_context(authorities: str, version: int) -> ssl.SSLContext:
    """Loading the certificates takes longer than fetching a folder's page."""
    if os.path.isdir(authorities):
        return ssl.create_default_context(capath=authorities)
    return ssl.create_default_context(cafile=authorities)


def proxy(url: str) -> str:
    parts = urlsplit(url)
    return _proxy(parts.scheme, parts.netloc, tuple(map(os.environ.get, VARIABLES)))


@functools.lru_cache
def _proxy(scheme: str, host: str, environment: object) -> str:
    found = urllib.request.getproxies().get(scheme, "")
    return "" if not found or urllib.request.proxy_bypass(host) else found

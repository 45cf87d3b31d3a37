"""Keeps the tests, and the programs that they start, from any real service and any real key."""

import atexit
import ipaddress
import os
import shutil
import socket
import sys
import tempfile

from tests.remote.servers import KEY, SECRET

#: Nothing listens on it.
NOWHERE = "http://127.0.0.1:1"
_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "GCE_", "CLOUDSDK_", "HF_TOKEN", "HUGGING_FACE_")


def isolate():
    for name in list(os.environ):
        if name.startswith(_PREFIXES) or name.lower().endswith("_proxy"):
            del os.environ[name]
    empty, owner = tempfile.mkdtemp(prefix="dlstore-tests-"), os.getpid()
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(empty, ignore_errors=True))
    os.environ.update(
        DLSTORE_CACHE=f"{empty}/cache",
        AWS_ACCESS_KEY_ID=KEY,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_ENDPOINT_URL=NOWHERE,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=f"{empty}/none",
        AWS_SHARED_CREDENTIALS_FILE=f"{empty}/none",
        BOTO_CONFIG=f"{empty}/none",
        STORAGE_EMULATOR_HOST=NOWHERE,
        NO_GCE_CHECK="true",
        CLOUDSDK_CONFIG=empty,
        AZURE_CONFIG_DIR=empty,
        AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",
        HF_ENDPOINT=NOWHERE,
        HF_TOKEN_PATH=f"{empty}/none",
        HF_HUB_DISABLE_UPDATE_CHECK="1",
    )
    sys.addaudithook(_allow_only_loopback)


def _allow_only_loopback(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and arguments[0].family in (socket.AF_INET, socket.AF_INET6):
        host = arguments[1][0]
    else:
        return
    if not is_local(host):
        raise RuntimeError(f"tests may use only loopback, not {host!r}")


def is_local(host):
    host = os.fsdecode(host or "localhost")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in ("localhost", socket.gethostname())
    return address.is_loopback or address.is_unspecified

"""Real servers on loopback: MinIO, which checks signatures, and nginx."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
import uuid
from pathlib import Path

import pytest

KEY, SECRET = "dummy-key-id", "dummy-secret-key"
FETCHED = Path(__file__).parents[2] / "build/servers/bin"

NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log {folder}/log;
events {{}}
http {{
    access_log {folder}/requests; default_type application/octet-stream;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{ listen 127.0.0.1:{port} {ssl}; root "{root}"; {settings} }}
}}
"""


def program(name):
    path = os.pathsep.join([str(FETCHED), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path) or pytest.fail(f"{name} is missing; run: make servers")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(command, port, log, environment=None):
    """Waits until it listens. The kernel ends it if this process dies first."""
    command = ["setpriv", "--pdeathsig", "KILL", *map(str, command)]
    with open(log, "ab") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={"PATH": os.environ["PATH"], "HOME": str(log.parent), **(environment or {})},
            start_new_session=True,
        )
    try:
        while True:
            assert process.poll() is None, log.read_text()
            with (
                contextlib.suppress(ConnectionError),
                socket.create_connection(("127.0.0.1", port)),
            ):
                break
            time.sleep(0.01)
        yield process
    finally:
        process.kill()
        process.wait()


class Certificates:
    """An authority that nothing else trusts, and its certificate for 127.0.0.1 and localhost."""

    def __init__(self, folder):
        import trustme

        self.folder, self.authority = folder, folder / "authority.pem"
        self.public, self.private = folder / "public.crt", folder / "private.key"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.authority)
        issued = authority.issue_cert("127.0.0.1", "localhost")
        issued.cert_chain_pems[0].write_to_path(self.public)
        issued.private_key_pem.write_to_path(self.private)


class S3Server:
    def __init__(self, endpoint, authority, region):
        import boto3
        from botocore.config import Config

        self.endpoint, self.authority = endpoint, authority
        self.client = boto3.Session(KEY, SECRET, region_name=region or "us-east-1").client(
            "s3",
            endpoint_url=endpoint,
            verify=authority and str(authority),
            config=Config(signature_version="s3v4", proxies={}, retries={"max_attempts": 10}),
        )

    @property
    def environment(self):
        variables = {"AWS_ENDPOINT_URL": self.endpoint}
        return variables | ({"AWS_CA_BUNDLE": str(self.authority)} if self.authority else {})

    def new_bucket(self, name=None):
        name = name or f"bucket-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        return Bucket(self, name)


class Bucket:
    def __init__(self, server, name):
        self.name, self.url = name, f"s3://{name}/"
        self.client, self.endpoint = server.client, server.endpoint

    def put(self, local_path, key):
        """Copies a file to `key`, or a folder's files to under it. Returns the URL."""
        path = Path(local_path)
        if not path.is_dir():
            self.client.put_object(Bucket=self.name, Key=key, Body=path.read_bytes())
        for child in path.iterdir() if path.is_dir() else ():
            self.put(child, f"{key.rstrip('/')}/{child.name}".lstrip("/"))
        return self.url + key

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [item["Key"] for page in pages for item in page.get("Contents", ())]

    def unfinished_uploads(self):
        return self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])


@contextlib.contextmanager
def minio(folder, certificates=None, region=None):
    port = free_port()
    command = [program("minio"), "server", folder / "data", "--address", f"127.0.0.1:{port}"]
    command += ["--quiet", "--certs-dir", certificates.folder if certificates else folder / "none"]
    environment = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_CI_CD": "on"}
    environment |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    environment |= {"MINIO_SITE_REGION": region} if region else {}
    with running(command, port, folder / "log", environment):
        endpoint = f"{'https' if certificates else 'http'}://127.0.0.1:{port}"
        server = S3Server(endpoint, certificates and certificates.authority, region)
        server.client.list_buckets()  # tries again until it is ready
        yield server


class Web:
    def __init__(self, url, root, log):
        self.url, self.root, self.log = url, root, log


@contextlib.contextmanager
def nginx(folder, settings="autoindex on;", certificates=None):
    """Serves folder/root. `settings` are directives, such as "max_ranges 0;"."""
    port, root = free_port(), folder / "root"
    root.mkdir(parents=True, exist_ok=True)
    if certificates:
        settings += f"ssl_certificate {certificates.public};"
        settings += f"ssl_certificate_key {certificates.private};"
    ssl = "ssl" if certificates else ""
    text = NGINX.format(folder=folder, port=port, root=root, settings=settings, ssl=ssl)
    (folder / "nginx.conf").write_text(text)
    command = [program("nginx"), "-e", folder / "log", "-c", folder / "nginx.conf"]
    with running(command, port, folder / "log"):
        url = f"{'https' if certificates else 'http'}://127.0.0.1:{port}/"
        yield Web(url, root, folder / "requests")

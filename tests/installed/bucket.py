"""Writes and reads a bucket of MinIO over TLS, in an environment that has only dlstore[s3]."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import botocore.session
from botocore.config import Config

from dlstore import ArenaDataset, Writer

KEY, SECRET = "dummy-key-id", "dummy-secret-key"


@contextlib.contextmanager
def minio(folder):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout private.key -out public.crt "
    command += "-subj /CN=dlstore -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host, port = listener.getsockname()
    command = ["minio", "server", folder / "data", "--quiet", "--certs-dir", folder]
    environment = {"PATH": os.environ["PATH"], "HOME": folder, "MINIO_CI_CD": "on"}
    environment |= {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    environment |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    command += ["--address", f"{host}:{port}"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            while True:
                assert server.poll() is None, "MinIO has stopped"
                with contextlib.suppress(ConnectionError), socket.create_connection((host, port)):
                    break
                time.sleep(0.01)
            yield f"https://{host}:{port}"
        finally:
            server.kill()


with tempfile.TemporaryDirectory() as scratch, minio(folder := Path(scratch)) as endpoint:
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        DLSTORE_CACHE=str(folder / "cache"),
        AWS_ENDPOINT_URL=endpoint,
        AWS_CA_BUNDLE=str(folder / "public.crt"),
        AWS_ACCESS_KEY_ID=KEY,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        no_proxy="*",
    )
    patient = Config(retries={"max_attempts": 10})  # it listens before it is ready
    botocore.session.Session().create_client("s3", config=patient).create_bucket(Bucket="bucket")

    records = [bytes([i]) * 5000 for i in range(100)]
    with Writer("s3://bucket/records.dls") as writer:
        writer.extend(records)
    with ArenaDataset("s3://bucket/records.dls") as dataset:
        assert list(map(bytes, dataset)) == records

print("A bucket is written and read over TLS.")

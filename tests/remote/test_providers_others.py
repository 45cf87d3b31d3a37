"""Where gs:// and az:// find their credentials, and hf://."""

import json
import os
import pickle
import time

import pytest
from azure.core.credentials import AccessToken
from azure.storage.blob import generate_container_sas

import dlstore
from dlstore.remote.providers import hub as hub_provider
from dlstore.remote.urls import Url
from tests.remote import mocks
from tests.remote.fetching import all_text_of, fetch, keys


def test_gs_uses_a_service_account_and_renews_its_token(gcs, small, monkeypatch):
    import trustme

    key = trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()
    account = {"type": "service_account", "project_id": "p", "client_email": "a@localhost"}
    account |= {"private_key": key, "token_uri": f"{gcs.url}/token"}
    (path := small.with_name("account.json")).write_text(json.dumps(account))
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
    for token in (None, account, str(path)):
        url = Url.parse(gcs.root + "a", {"endpoint_url": gcs.url, "token": token})
        url.upload(small, overwrite=True)
        assert 400 < url.address().seconds <= 500
        assert fetch(url) == b"small"
    gcs.answer.tokens = ["another"]
    assert (fetch(url), fetch(url, was_refused=True)) == (401, b"small")


def test_gs_without_credentials(gcs, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs.url)
    gcs.answer.tokens = [""]
    assert keys(Url.parse(gcs.root)) == []
    assert os.environ["NO_GCE_CHECK"] == "true"
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    with pytest.raises(PermissionError, match=f"no credentials.*anon.*{gcs.root}"):
        keys(Url.parse(gcs.root, {"endpoint_url": gcs.url}))


def test_az_takes_each_kind_of_key_from_the_options_or_the_environment(azure, small, monkeypatch):
    sas = generate_container_sas("acme", "box", mocks.Azure.KEY, permission="rwl", expiry="2099")
    endpoint = f"{azure.url}/acme"
    place = {"account_name": "acme", "endpoint_url": endpoint}
    for name, variable, value in [
        ("account_key", "AZURE_STORAGE_KEY", mocks.Azure.KEY),
        ("sas_token", "AZURE_STORAGE_SAS_TOKEN", f"?{sas}"),
        (
            "connection_string",
            "AZURE_STORAGE_CONNECTION_STRING",
            f"BlobEndpoint={endpoint};SharedAccessSignature={sas}",
        ),
    ]:
        Url.parse(azure.root + name, place | {name: value}).upload(small, overwrite=False)
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            assert fetch(Url.parse(azure.root + name, place)) == b"small"
    with pytest.raises(PermissionError) as caught:
        keys(Url.parse(azure.root, place | {"sas_token": sas.replace("sig=", "sig=hidden")}))
    assert "hidden" not in all_text_of(caught.value)
    with pytest.raises(OSError, match="no storage account is named"):
        keys(Url.parse(azure.root))


def test_az_uses_a_token_only_over_tls(certificates, azure, small, monkeypatch):
    with pytest.raises(PermissionError, match="must be https"):
        keys(Url.parse(azure.root, {"account_name": "acme", "endpoint_url": azure.url}))
    assert os.environ["AZURE_TOKEN_CREDENTIALS"] == "EnvironmentCredential"
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificates.authority))
    with mocks.serving(mocks.Azure(), certificates) as server:
        options = {"account_name": "acme", "endpoint_url": f"{server.url}/acme"}
        url = Url.parse("az://box/a", options)
        with pytest.raises(PermissionError, match=r"no credentials.*anon.*az://box/a"):
            keys(url)
        token = AccessToken("dummy-token", int(time.time()) + 3600)
        monkeypatch.setattr("azure.identity.DefaultAzureCredential.get_token", lambda *_: token)
        url.upload(small, overwrite=False)
        (url.parent / "b").copy_from(url)
        assert fetch(url.parent / "b") == b"small"
        monkeypatch.delenv("REQUESTS_CA_BUNDLE")
        with pytest.raises(OSError, match="certificate is not trusted"):
            keys(Url.parse("az://box/a", options))


def fill(folder, text, names=("a b#?%+é", "set/a", "set/b", "set/in/c")):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_hf_lists_and_reads_one_commit(hub, monkeypatch):
    fill(hub.answer.commit(), "first")
    root = Url.parse(hub.root, hub.options)
    assert keys(root / "set/") == ["set/a", "set/b"]
    fill(hub.answer.commit(), "second", ["set/a"])
    assert keys(root / "s", recursive=True) == ["set/a", "set/b", "set/in/c"]
    assert (keys(root), keys(root / "absent/")) == (["a b#?%+é"], [])
    assert fetch(root / "a b#?%+é") == fetch(Url.parse(hub.root + "set/a", hub.options)) == b"first"
    assert sum("/revision/" in request.path for request in hub.requests) == 1
    saved = pickle.dumps(root)
    assert (root / "set/a").address().url.split("/")[-3].encode() in saved
    assert mocks.Hub.TOKEN.encode() not in saved
    monkeypatch.setattr(hub_provider, "PIN_SECONDS", 0)
    assert fetch(Url.parse(hub.root + "set/a", hub.options)) == b"second"
    assert fetch(root / "set/a") == b"first"


@pytest.mark.parametrize("revision", ["v1", "refs/pr/3", "refs/convert/parquet", "dev%2Fann"])
def test_hf_takes_a_revision(hub, revision, monkeypatch):
    fill(hub.answer.commit(revision.replace("%2F", "/")), revision)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_TOKEN", mocks.Hub.TOKEN)
    url = Url.parse(text := f"hf://datasets/acme/data@{revision}/set/a")
    assert (str(url), url.key, fetch(url)) == (text, "set/a", revision.encode())


def test_hf_errors(hub):
    with pytest.raises(PermissionError, match=f"HF_TOKEN.*{hub.root}"):
        keys(Url.parse(hub.root, hub.options | {"anon": True}))
    with pytest.raises(FileNotFoundError, match=f"Invalid rev id: main.*{hub.root}"):
        keys(Url.parse(hub.root, hub.options))
    with pytest.raises(ConnectionError, match=f"cannot reach.*{hub.root}"):
        keys(Url.parse(hub.root, {"endpoint": "http://127.0.0.1:1"}))
    with pytest.raises(OSError, match=r"can only be read.*hf upload"):
        Url.parse(hub.root + "a").upload(__file__, overwrite=True)


@pytest.mark.parametrize("kind", ["gcs", "azure", "hub"])
def test_a_set_is_read_as_a_dataset(kind, request, tmp_path):
    server = request.getfixturevalue(kind)
    folder = server.answer.commit() if kind == "hub" else tmp_path
    records = [os.urandom(3000) for _ in range(60)]
    dlstore.build(records, folder / "my set", shard_size=70_000, quiet=True).close()
    root = Url.parse(server.root, server.options)
    for path in () if kind == "hub" else (folder / "my set").iterdir():
        (root / "my set" / path.name).upload(path, overwrite=False)
    with dlstore.ArenaDataset(f"{root}my set/", storage_options=server.options) as dataset:
        assert [*map(bytes, dataset)] == records

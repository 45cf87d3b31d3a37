import json

import pytest

from dlstore import ArenaDataset
from tests.building.helpers import build, damage, image_folder, read_files, run
from tests.remote import servers
from tests.remote.writing import allow_anyone, scratch  # noqa: F401

RECORDS = [f"<{n}>".encode().center(9000) for n in range(10)]


def test_commands_say_the_same_of_a_bucket_as_of_a_disk(bucket, tmp_path, capsys):
    root = image_folder(tmp_path / "in")
    build(root, local := tmp_path / "set", shard_size=6000, shuffle=True)
    url = bucket.put(local, "set")
    for command, *rest in (
        ["info"],
        ["info", "--json"],
        ["show", "-1"],
        ["verify"],
        ["export", "-"],
    ):
        here, there = (run(capsys, command, place, *rest) for place in (local, url))
        assert there.status == 0 and there.out == here.out.replace(str(local), url)
    assert run(capsys, "export", url, tmp_path / "out").status == 0
    assert read_files(tmp_path / "out") == read_files(root)
    (tmp_path / "a.tar").touch()
    assert run(capsys, "export", url, tmp_path / "a.tar", "--overwrite").status == 0


def test_options_and_the_cache_can_be_given(bucket, tmp_path, capsys, monkeypatch):
    build(RECORDS, url := bucket.url + "a.dls")
    allow_anyone(bucket, "GetObject", "ListBucket")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    assert run(capsys, "show", url).status == 1
    flags = ["--storage-option", "anon=true", "--cache", tmp_path / "c", "--cache-size", "64MiB"]
    assert run(capsys, "export", url, "-", *flags).status == 0
    assert run(capsys, "build", url, tmp_path / "a.dls", *flags).status == 0
    assert any((tmp_path / "c").iterdir())
    for bad in (["--storage-option=anon"], ["--storage-option=x=1"], ["--cache-size=big"]):
        assert run(capsys, "info", url, *bad).status == 2


def test_verify_reads_the_server_and_not_the_cache(bucket, tmp_path, capsys):
    build(RECORDS, tmp_path / "a.dls")
    url = bucket.put(tmp_path / "a.dls", "a.dls")
    assert list(ArenaDataset(url)) == RECORDS
    damage(tmp_path / "a.dls", b"<4>")
    bucket.put(tmp_path / "a.dls", "a.dls")
    done = run(capsys, "verify", url, "--storage-option=timeout=9")
    assert done.status == 1 and "Record 4: " in done.out and "1 of 10 records" in done.err
    assert "with the same --storage-option" in done.err
    assert run(capsys, "build", url, tmp_path / "b.dls", "--on-error=skip").status == 0
    assert list(ArenaDataset(tmp_path / "b.dls")) == RECORDS[:4] + RECORDS[5:]


def test_no_secret_is_printed_or_stored(web, tmp_path, capsys):
    build(RECORDS, web.root / "a.dls")
    build(RECORDS, web.root / "bad.dls")
    damage(web.root / "bad.dls", b"<4>")
    (web.root / "a.csv").write_text("a\n1\n")
    for name in ("a.dls", "bad.dls", "absent.dls", "a.csv"):
        url = web.url.replace("://", "://me:hush@") + name + "?token=hush"
        out = tmp_path / name
        for arguments in (
            *(["info", url], ["info", url, "--json"], ["show", url], ["verify", url]),
            *(["show", url, url], ["info", url, url], ["show", url, "--png", f"{out}.png"]),
            *(["export", url, f"{out}.jsonl"], ["export", url, url], ["cp", url, f"{out}.1.dls"]),
            *(["build", url, f"{out}.2.dls", "--on-error=skip"], ["build", url, url]),
            ["cp", web.root / "a.dls", url],
        ):
            done = run(capsys, *arguments)
            assert "hush" not in done.out + done.err, arguments
    assert "a.dls.2.dls" in read_files(tmp_path)
    assert not any(b"hush" in data for data in read_files(tmp_path).values())


@pytest.mark.parametrize("url", ["s3://b/a.png", "s3:/b/a.png"])
def test_only_stores_are_written_to_urls(tmp_path, capsys, url):
    build(image_folder(tmp_path / "in"), store := tmp_path / "a.dls")
    for arguments in (["export", store, url], ["show", store, "--png", url]):
        done = run(capsys, *arguments)
        assert done.status == 2 and "URL" in done.err


def test_a_url_that_lost_a_slash_is_wrong_usage(capsys):
    for arguments in (["info"], ["cp", "s3:/b/a.dls"], ["build", "s3:/b/a.dls"]):
        assert run(capsys, *arguments, "s3:/b/a.dls").status == 2
    assert run(capsys, "build", "s3:/b/a.dls", "a.dls").status == 2


@pytest.fixture
def unlisted(tmp_path, fresh_cache):
    """nginx leaves hidden files out of its lists, and with them a set's index."""
    with servers.nginx(tmp_path, settings="") as server:
        yield server


def test_info_fetches_little_of_a_large_set(unlisted, capsys):
    web = unlisted
    records = ({"data": bytes(30_000), "label": n % 3} for n in range(603))
    build(records, web.root / "set", shard_size=80_000, shuffle=True)
    text = run(capsys, "info", web.url + "set/").out
    assert "201 shards" in text and "shuffled" in text and "not counted" in text
    assert len(web.log.read_text().splitlines()) < 100
    facts = json.loads(run(capsys, "info", web.url + "set/", "--json").out)
    assert [count["records"] for count in facts["label_counts"]] == [201] * 3
    sizes = [int(line.split()[9]) for line in web.log.read_text().splitlines()]
    assert sum(sizes) < 201 * 20_000


@pytest.mark.parametrize("command", [["build", "b.dls"], ["export", "b.jsonl"]])
def test_no_command_takes_false_for_the_name_of_a_cache(
    command, bucket, tmp_path, capsys, monkeypatch
):
    build(RECORDS, url := bucket.url + "a.dls")
    monkeypatch.chdir(tmp_path)
    assert run(capsys, command[0], url, command[1], "--cache", "False").status == 0
    assert (tmp_path / command[1]).exists() and not (tmp_path / "False").exists()

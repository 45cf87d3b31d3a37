"""http:// and https:// against nginx."""

import io

import pytest

from dlstore.remote.urls import Url
from tests.remote import servers
from tests.remote.fetching import all_text_of, fetch, keys

NAMES = ["100%", "a b", "a#b", "a&b", "a+b", "a:b", "a?b", "in/a", "in/er/b", "year=1", "é"]


def fill(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


@pytest.mark.parametrize("folder", ["my set/", "my%20set/", "%6dy%20set/"])
def test_a_folder_is_listed_by_the_links_of_its_page(web, folder):
    fill(web.root / "my set", NAMES)
    url = Url.parse(web.url + folder)
    assert keys(url) == [f"my set/{name}" for name in NAMES if "/" not in name]
    assert keys(url / "in", recursive=True) == ["my set/in/a", "my set/in/er/b"]
    for name in NAMES:
        assert fetch(url / name) == fetch(Url.parse(str(url / name))) == name.encode()
        assert not (url / name).is_pattern


def test_a_server_without_folder_pages_says_so(tmp_path):
    with servers.nginx(tmp_path, settings="") as web:
        fill(web.root, ["set/a", "site/a", "site/index.html"])
        for folder in ("set/", "site/", "absent/"):
            with pytest.raises(io.UnsupportedOperation, match=web.url + folder):
                Url.parse(web.url + folder).list()


def test_a_signed_url_is_sent_as_it_is_written(bucket, tmp_path):
    fill(tmp_path, NAMES)
    bucket.put(tmp_path, "")
    for name in NAMES:
        text = bucket.client.generate_presigned_url(
            "get_object", {"Bucket": bucket.name, "Key": name}
        )
        url = Url.parse(text)
        assert (url.address().url, str(url)) == (text, text.partition("?")[0])
        assert fetch(url) == name.encode()
        assert not url.is_pattern
    text = "http://127.0.0.1:1/a%2Fb/%7e=+%c3%a9%FF//x.dls?a=%2F+b"
    assert Url.parse(text).address().url == text
    assert Url.parse("http://127.0.0.1:1/set/*.dls?a").is_pattern


def test_passwords_and_headers_are_sent_and_never_shown(tmp_path):
    (tmp_path / "users").write_text("ann:{PLAIN}p/ss@word-1\n")
    settings = f"autoindex on; auth_basic closed; auth_basic_user_file {tmp_path}/users;"
    with servers.nginx(tmp_path, settings) as web:
        fill(web.root, ["a"])
        url = Url.parse(web.url.replace("//", "//ann:p%2Fss%40word-1@"))
        assert (str(url), keys(url), fetch(url / "a")) == (web.url, ["a"], b"a")
        headers = dict([url.address().headers[0].split(": ")])
        assert keys(Url.parse(web.url, {"headers": headers})) == ["a"]
        with pytest.raises(PermissionError, match=web.url) as caught:
            keys(Url.parse(web.url.replace("//", "//ann:hidden@") + "?token=hidden"))
        assert "hidden" not in all_text_of(caught.value)


def test_a_redirected_listing_carries_no_credentials(tmp_path):
    check = "autoindex on; if ($http_authorization) { return 418; }"
    with (
        servers.nginx(tmp_path / "other", check) as other,
        servers.nginx(tmp_path / "first", f"return 302 {other.url};") as first,
    ):
        fill(other.root, ["a"])
        assert keys(Url.parse(first.url, {"headers": {"Authorization": "Bearer x"}})) == ["a"]


def test_tls_is_verified(tls_web, monkeypatch):
    fill(tls_web.root, ["a"])
    assert keys(Url.parse(tls_web.url)) == ["a"]
    assert fetch(Url.parse(tls_web.url + "a")) == b"a"
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(OSError, match=f"certificate is not trusted.*{tls_web.url}"):
        keys(Url.parse(tls_web.url))


def test_the_proxy_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:2")
    assert Url.parse("https://localhost:1/a").address().proxy == "http://127.0.0.1:2"
    assert Url.parse("http://localhost:1/a").address().proxy == ""
    monkeypatch.setenv("no_proxy", "localhost")
    assert Url.parse("https://localhost:1/a").address().proxy == ""


def test_writing_is_refused():
    url = Url.parse("http://127.0.0.1:1/a")
    for write in (lambda: url.upload(__file__, True), lambda: url.copy_from(url), url.delete):
        with pytest.raises(OSError, match=f"can only be read.*{url}"):
            write()

import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from evenmix.data.sources import downloads
from evenmix.data.sources.find import list_pictures
from evenmix.errors import EvenmixError
from test_archives import LABELS, PETS, zipped
from test_layouts import found


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.server.content
        tag = f'"{zlib.crc32(content or b"")}"'
        status = 404 if content is None else 304 if self.headers["If-None-Match"] == tag else 200
        self.server.answers.append(status)
        self.send_response(status)
        self.send_header("ETag", tag)
        if status == 200:
            self.send_header("Content-Length", str(len(content) + self.server.shortfall))
        self.end_headers()
        if status == 200:
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENMIX_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.answers, server.shortfall = zipped(PETS), [], 0
        server.url = f"http://127.0.0.1:{server.server_port}/file_downloaded"
        published = downloads.Published(server.url, "THE PAGE")
        monkeypatch.setattr(downloads, "PUBLISHED", {"weather": published, "food": published})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_url_is_fetched_again_only_when_it_changed(server, caplog):
    assert found(server.url) == found(server.url) == LABELS
    server.content = zipped(PETS | {"pets/eel/1.jpg": b""})
    assert len(found(server.url)) == 3
    server.content = None
    assert len(found(server.url)) == 3
    assert server.answers == [200, 304, 200, 404]
    assert "earlier download" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("weather", zipped({"dataset2/rain1.jpg": b"", "dataset2/shine1.jpg": b""})),
        (
            "weather",
            zipped({"dataset2.zip": zipped({"dataset2/rain1.jpg": b"", "dataset2/shine1.jpg": b""})}),
        ),
        ("food", zipped({"rain/a (1).jpg": b"", "rain/Thumbs.db": b"", "shine/a (1).jpg": b""})),
        ("food", zipped({"myimages/rain/a (1).jpg": b"", "myimages/shine/a (1).jpg": b""})),
    ],
    ids=["flat", "zip in zip", "folders", "wrapped"],
)
def test_published_set_is_fetched_once(server, name, content):
    server.content = content
    for _ in range(2):
        assert list(found(downloads.fetch_published(name)).values()) == ["rain", "shine"]
    assert server.answers == [200]


@pytest.mark.parametrize(
    ("content", "shortfall", "reason"),
    [
        (None, 0, "404"),
        (b"<!DOCTYPE html><p>Sign in", 0, "web page"),
        (b"PK", 9, "broke off"),
        (b"PK", 2**40, "larger than"),
        (b"PK", 0, "damaged"),
    ],
)
def test_failure_is_explained_and_not_kept(server, content, shortfall, reason):
    server.content, server.shortfall = content, shortfall
    with pytest.raises(EvenmixError, match=f"{reason}.*THE PAGE.*data.root"):
        downloads.fetch_published("food")
    server.content, server.shortfall = zipped(PETS), 0
    assert found(downloads.fetch_published("food")) == LABELS


def test_no_network(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(EvenmixError, match=r"no connection.*THE PAGE.*data\.root"):
        downloads.fetch_published("weather")


def test_secrets_in_a_url_are_not_shown(server):
    url = server.url.replace("//", "//me:secret@") + "?token=secret"
    assert [name for name, _ in list_pictures(url)] == [f"{server.url}/{name}" for name in PETS]
    server.content = None
    with pytest.raises(EvenmixError) as refusal:
        found(url + "2")
    assert "secret" not in str(refusal.value)

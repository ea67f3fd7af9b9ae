import io
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from PIL import Image

import evenmix
from evenmix.web import server
from serving import client, post, running
from small_model import files_of, refusal
from small_runs import FITTED, draw_tinted, train

ODD = "<img src=x onerror=window.ran=1>"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return draw_tinted(tmp_path_factory.mktemp("photos"), {ODD: 14, "green": 14})


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    return train(photos, tmp_path_factory.mktemp("run"), *FITTED)


@pytest.fixture(scope="module")
def address(run):
    with running(run) as address:
        yield address


def test_twenty_clients_each_get_their_own_answer(address, run, photos):
    files = files_of(photos)
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda file: post(address, file.read_bytes()).json(), files))
    for answer, expected in zip(answers, evenmix.load(run).predict(files), strict=True):
        assert answer["probabilities"] == pytest.approx(expected.top(), abs=1e-4)
    names = [file.relative_to(photos).as_posix() for file in files]
    # Those trained on.
    assert (
        sum(answer["nearest"][0]["path"] == name for answer, name in zip(answers, names, strict=True)) == 20
    )


def test_bad_uploads_get_a_message_and_the_server_goes_on(address, photos):
    Image.new("1", (9000, 9000)).save(huge := io.BytesIO(), "PNG")
    tifffile.imwrite(
        deep := io.BytesIO(), np.zeros((8, 8, 800), np.uint16), photometric="rgb", planarconfig="contig"
    )
    deep.seek(0)
    with tifffile.TiffFile(deep) as tiff:  # few pixels, but of 800 channels each
        for side in ("ImageWidth", "ImageLength"):
            tiff.pages.first.tags[side].overwrite(600)
    for content, status, message in [
        (deep.getvalue(), 413, "64 megapixels"),
        (b"%PDF-1.7", 400, "not a picture"),
        (b"", 400, "empty"),
        (b"\x89PNG", 400, "Cannot read"),
        (huge.getvalue(), 413, "64 megapixels"),
        (bytes(server.MAX_BYTES + 1), 413, "over 32 MB"),
    ]:
        response = post(address, content)
        assert response.status_code == status and message in response.json()["error"]
    assert "field `file`" in client.post(f"{address}/predict", data={"file": "x"}).json()["error"]
    assert client.get(f"{address}/training/999").status_code == 404
    for kind in ("PNG", "TIFF", "WEBP", "BMP"):
        Image.open(files_of(photos)[0]).save(picture := io.BytesIO(), kind)
        assert post(address, picture.getvalue()).ok


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1"}, 200),
    ],
)
def test_only_its_own_page_may_ask(address, photos, headers, status):
    assert post(address, files_of(photos)[0].read_bytes(), headers=headers).status_code == status
    assert client.get(address, headers=headers).status_code == status


def test_a_port_in_use_is_told(run, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --port" in refusal(capsys, "serve", run, "--port", taken.getsockname()[1])


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_in_a_browser(address, browser, photos, width, tmp_path):
    page = browser.new_context(bypass_csp=True, viewport={"width": width, "height": 800}).new_page()
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address)
    uploads = {
        "a.pdf": b"%PDF-1.7",
        "empty.jpg": b"",
        "big.jpg": bytes(33_000_000),
        f"{ODD}.png": files_of(photos)[0].read_bytes(),
    }
    for name, content in uploads.items():
        (tmp_path / name).write_bytes(content)
        page.set_input_files("#files", tmp_path / name)
    page.wait_for_function(
        "document.querySelectorAll('.nearest img').length == 4 && [...document.images].every(one => one.naturalWidth)"
    )
    assert (page.inner_text(".answer"), page.locator("small").first.inner_text()) == (ODD, f"{ODD}.png")
    big, empty, pdf = page.locator(".error").all_inner_texts()
    assert "over 32 MB" in big and "empty" in empty and "not a picture" in pdf
    assert page.evaluate("[window.ran, document.documentElement.scrollWidth <= innerWidth]") == [None, True]
    assert page.locator("meter").count() == 2 and page.locator("canvas").is_visible()
    assert all(url.startswith((address, "data:")) for url in asked)
    page.context.close()

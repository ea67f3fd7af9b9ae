"""Fetching a file from a URL into the cache."""

import logging
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import requests
import xxhash
from filelock import FileLock

from evenmix import formats
from evenmix.console import progress_bar, public_form
from evenmix.data.cache import claim_entry
from evenmix.data.sources.archives import CHUNK_BYTES, MAX_BYTES, unpack
from evenmix.errors import EvenmixError
from evenmix.files import whole_file

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = (10, 60)  # to connect, and between two pieces of the answer
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class Published(NamedTuple):
    url: str
    page: str  # where a person can get it


_FOOD = "https://www.mathworks.com/supportfiles/nnet/data/ExampleFoodImageDataset.zip"
PUBLISHED = {
    "weather": Published(
        "https://data.mendeley.com/public-files/datasets/4drtyfjtfy/files/"
        "a03e6097-f7fb-4e1a-9c6a-8923c6a0d3e0/file_downloaded",
        "https://data.mendeley.com/datasets/4drtyfjtfy/1",
    ),
    "food": Published(_FOOD, _FOOD),
}


class DownloadError(EvenmixError):
    def __init__(self, url: str, reason: str) -> None:
        super().__init__(
            f"Cannot download {public_form(url)}: {reason}. Fetch it yourself and name the file."
        )
        self.reason = reason


def is_url(source: str | Path) -> bool:
    return str(source).lower().startswith(("http://", "https://"))


def fetch_published(name: str) -> Path:
    """The folder of a published set, which is downloaded the first time only."""
    url, page = PUBLISHED[name]
    try:
        archive = download(url, may_change=False)
    except DownloadError as error:
        raise EvenmixError(
            f"Cannot download the {name} pictures: {error.reason}. "
            f"Get them from {page} and set data.root to the zip or its folder."
        ) from error
    try:
        return unpack(archive)
    except EvenmixError as error:
        archive.unlink(missing_ok=True)  # or the next run would trust it
        raise EvenmixError(f"{error} The {name} pictures are at {page}; set data.root to them.") from error


def download(url: str, may_change: bool = True) -> Path:
    """The cached copy of `url`. If it may change, the server is asked whether it has."""
    entry = claim_entry("downloads", xxhash.xxh3_128_hexdigest(url.encode(errors="replace")))
    name = re.sub(r"[^\w.-]", "_", unquote(public_form(url).rpartition("/")[2]))[-60:].strip(".")
    path, record = entry / "content" / (name or "download"), entry / "validators.json"
    with FileLock(entry / "download.lock"):
        is_cached = path.is_file() and record.is_file()
        if is_cached and not may_change:
            return path
        for leftover in path.parent.glob(".*.partial*"):  # of a run that was killed
            leftover.unlink()
        try:
            _fetch(url, path, record, formats.FIRST.read(record)["headers"] if is_cached else {})
        except DownloadError as error:
            if not is_cached:
                raise
            log.warning("Using the earlier download of %s: %s", public_form(url), error.reason)
    return path


def _fetch(url: str, path: Path, record: Path, conditions: dict[str, str]) -> None:
    headers = {"User-Agent": "evenmix", "Accept-Encoding": "identity", **conditions}
    try:
        response = requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)
    except requests.exceptions.SSLError as error:
        raise DownloadError(url, "its certificate is not trusted") from error
    except (requests.ConnectionError, requests.Timeout) as error:
        raise DownloadError(url, f"no connection to {urlsplit(url).hostname}") from error
    except (requests.RequestException, ValueError) as error:
        raise DownloadError(url, "the address leads nowhere") from error
    with response:
        if conditions and response.status_code == 304:
            return
        if response.status_code != 200:
            raise DownloadError(url, f"the server answered {response.status_code} {response.reason}")
        with whole_file(path) as scratch:
            try:
                _save(url, response, scratch)
            except requests.RequestException as error:
                raise DownloadError(url, "the connection broke off") from error
    validators = {
        ask: response.headers[told] for told, ask in _VALIDATORS.items() if told in response.headers
    }
    formats.FIRST.write(record, {"headers": validators})


def _save(url: str, response: requests.Response, path: Path) -> None:
    length = response.headers.get("Content-Length", "")
    expected, received = int(length) if length.isdecimal() else 0, 0
    too_large = DownloadError(url, f"it is larger than {MAX_BYTES >> 30} GiB")
    if expected > MAX_BYTES:
        raise too_large
    with path.open("wb") as file, progress_bar() as bar:
        task = bar.add_task("Downloading (MiB)", total=-(-expected // 2**20) or None)
        for chunk in response.iter_content(CHUNK_BYTES):
            if not received and re.match(rb"\s*<(?:!doctype html|html)", chunk, re.IGNORECASE):
                raise DownloadError(url, "it is a web page and not the file")
            received += len(chunk)
            if received > MAX_BYTES:
                raise too_large
            file.write(chunk)
            bar.update(task, completed=-(-received // 2**20))
    if received < expected and "Content-Encoding" not in response.headers:  # urllib3 1 does not check
        raise DownloadError(url, "the connection broke off")

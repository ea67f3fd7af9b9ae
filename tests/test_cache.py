import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from evenmix.data import cache
from evenmix.data.rows import MAX_SEGMENTS, RowStore
from evenmix.errors import EvenmixError


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENMIX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fetch(numbers, key="key"):
    """Rows that hold their own number, and the numbers that had to be computed."""
    numbers, computed = list(numbers), []

    def compute(positions):
        for position in positions:
            computed.append(numbers[position])
            yield np.full((1, 2), numbers[position])

    rows = RowStore("test", key, (2,), np.int32).rows([str(number) for number in numbers], compute)
    assert rows[:].tolist() == [[number] * 2 for number in numbers]
    return rows, computed


def start(code):
    prelude = "import sys\nfrom evenmix.data import cache\n"
    return subprocess.Popen(
        [sys.executable, "-c", prelude + code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )


def test_only_missing_rows_are_computed_and_each_once():
    assert fetch([3, 1, 3])[1] == [3, 1]
    rows, computed = fetch([5, 1, 3, 4])
    assert computed == [5, 4]
    assert rows[2].tolist() == [3, 3]
    assert rows[np.array([[3, 1], [0, 0]])][..., 0].tolist() == [[4, 1], [5, 5]]
    assert rows[np.array([], int)].shape == (0, 2)
    assert fetch([1], key="another")[1] == [1]


def test_pickling_copies_no_rows():
    rows = RowStore("test", "key", (10**6,), np.uint8).rows(["a"], lambda _: [np.ones((1, 10**6))])
    assert rows[0].all()
    assert len(pickle.dumps(rows)) < 2000
    assert pickle.loads(pickle.dumps(rows))[0].all()


@pytest.mark.parametrize("file", ["rows", "digests"])
def test_a_torn_write_loses_only_its_row(file):
    torn = fetch([10, 11, 12])[0].segments[0] / file
    os.truncate(torn, torn.stat().st_size - 2)
    assert fetch([10, 11, 12, 1])[1] == [12, 1]


def test_a_full_disk_is_explained_and_keeps_what_was_stored(monkeypatch):
    store = RowStore("test", "key", (2,), np.int32)
    store.append(["1"], [[1, 1]], 3)

    def fail(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(EvenmixError, match=r"No space.*EVENMIX_CACHE"):
        patch.setattr(os, "fsync", fail)
        store.append(["2"], [[2, 2]], 3)
    store.append(["3"], [[3, 3]], 3)
    assert fetch([1, 2, 3])[1] == [2]


def test_a_writer_does_not_block_another_and_its_rows_survive_a_kill():
    with start("""
from evenmix.data.rows import RowStore
def compute(positions):
    yield [[1, 1]]
    print(flush=True)
    sys.stdin.read()
RowStore("test", "key", (2,), "int32").rows(["1", "2"], compute)
""") as writer:
        writer.stdout.readline()
        assert fetch([1, 3])[1] == [3]
        writer.kill()
    assert fetch([1, 2, 3])[1] == [2]


def test_many_small_additions_are_gathered():
    for number in range(MAX_SEGMENTS + 1):
        fetch([number])
    fetch(range(MAX_SEGMENTS + 1))
    rows, computed = fetch(range(MAX_SEGMENTS + 1))
    assert not computed and len(rows.segments) < MAX_SEGMENTS


def test_the_least_recently_used_go_first_and_live_entries_never(root, monkeypatch):
    fill = "(cache.claim_entry({!r}, {!r}) / 'file').write_bytes(bytes(1000))\n".format
    with start(fill("a", "live") + "print(flush=True); sys.stdin.read()") as live:
        live.stdout.readline()
        start(
            fill("a", "reused") + fill("b", "old.1") + "import time; time.sleep(0.05)\n" + fill("a", "reused")
        ).communicate()
        (root / "mine/photos").mkdir(parents=True)
        monkeypatch.setenv("EVENMIX_CACHE_GB", "2.5e-6")
        assert cache.size() == 3000
        cache.claim_entry("c", "new")
        assert {file.parent.name for file in root.glob("*/*/file")} == {"live", "reused"}
        cache.clear()
        assert cache.size() == 1000
        live.kill()
    cache.clear()
    assert cache.size() == 0
    assert (root / "mine/photos").is_dir()


def test_the_cache_can_be_moved(root, monkeypatch):
    start(
        "from evenmix.data.rows import *; RowStore('test', 'key', [2], 'int32').append(['1'], [[1, 1]], 1)"
    ).communicate()
    monkeypatch.setenv("EVENMIX_CACHE", str(root.rename(root.with_name("moved"))))
    assert fetch([1, 2])[1] == [2]


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("EVENMIX_CACHE_GB", "lots")
    with pytest.raises(EvenmixError, match="EVENMIX_CACHE_GB"):
        cache.claim_entry("a", "b")

import io
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from evenmix.data.sources import archives
from evenmix.data.sources.find import list_pictures
from evenmix.errors import EvenmixError
from test_layouts import found

PETS = {"pets/cat/1.jpg": b"cat", "pets/dog/1.jpg": b"dog"}
LABELS = {"pets/cat/1.jpg": "cat", "pets/dog/1.jpg": "dog"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENMIX_CACHE", str(tmp_path / "cache"))


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members, mode="w:gz"):
    """A string stands for a link to that name."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def save(folder, content, name="pets"):
    (folder / name).write_bytes(content)
    return folder / name


@pytest.mark.parametrize(
    "content",
    [
        zipped(PETS | {"__MACOSX/pets/cat/._1.jpg": b"", "pets/empty/": b""}),
        zipped({name.replace("/", "\\"): content for name, content in PETS.items()}),
        tarred({f"./{name}": content for name, content in PETS.items()}),
        tarred(PETS | {"notes.zip": zipped({"a.txt": b""})}, "w"),
        tarred(PETS, "w:xz"),
        tarred(PETS, "w:bz2"),
        tarred(PETS, "w:zst"),
        zipped(PETS, zipfile.ZIP_ZSTANDARD),
    ],
    ids=["zip", "backslashes", "gz", "tar", "xz", "bz2", "zst", "zip of zst"],
)
def test_archive(tmp_path, content):
    archive = save(tmp_path, content)
    assert found(archive) == LABELS
    listed = {name: path.read_bytes() for name, path in list_pictures(archive)}
    assert listed == {f"{archive.as_posix()}/{name}": content for name, content in PETS.items()}
    assert {path.name for path in tmp_path.iterdir()} == {"pets", "cache"}


def test_archives_and_a_table_in_an_archive(tmp_path):
    members = {"train.zip": zipped({"1.jpg": b"", "2.jpg": b""}), "labels.csv": b"id,label\n1,x\n2,y\n"}
    assert found(save(tmp_path, zipped(members))) == {"train/1.jpg": "x", "train/2.jpg": "y"}


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("utf-8", ["café", "猫"]),
        ("cp850", ["Äpfel", "Möhre"]),
        ("cp866", ["кошка", "собака"]),
        ("cp932", ["ねこの写真", "いぬの表情"]),
        ("gbk", ["小猫照片", "小狗照片"]),
        ("cp949", ["고양이", "강아지"]),
    ],
)
def test_names_in_a_code_page(tmp_path, encoding, classes):
    raw = {
        letter * len(name.encode(encoding)): name.encode(encoding)
        for letter, name in zip("XY", classes, strict=True)
    }
    content = zipped({f"{blank}/{n}.jpg": b"" for blank in raw for n in range(5)})
    for blank, name in raw.items():
        content = content.replace(blank.encode(), name)
    assert set(found(save(tmp_path, content)).values()) == set(classes)


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_changed_archive_is_noticed(tmp_path, pack):
    first = archives.unpack(save(tmp_path, pack(PETS)))
    second = archives.unpack(save(tmp_path, pack(PETS | {"pets/cat/1.jpg": b"CAT"})))
    assert [(folder / "pets/cat/1.jpg").read_bytes() for folder in (first, second)] == [b"cat", b"CAT"]


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("name", ["../x.jpg", "a/../../x.jpg", "..\\x.jpg"])
def test_name_that_leaves_the_folder(tmp_path, pack, name):
    with pytest.raises(EvenmixError, match="outside"):
        found(save(tmp_path, pack(PETS | {name: b""})))
    assert not list(tmp_path.rglob("*.jpg"))


def test_links_become_copies_or_are_left_out(tmp_path, caplog):
    outside = save(tmp_path, b"private", "outside.jpg")
    links = {"pets/dog/2.jpg": "../cat/1.jpg", "pets/dog/3.jpg": str(outside), "door": str(tmp_path)}
    folder = archives.unpack(
        save(tmp_path, tarred(PETS | links | {"door/x.jpg": b"", f"{tmp_path}/y.jpg": b""}))
    )
    assert (folder / "pets/dog/2.jpg").read_bytes() == b"cat"
    assert not (folder / "pets/dog/3.jpg").exists()
    assert not any(path.is_symlink() for path in folder.rglob("*"))
    assert list(tmp_path.glob("*.jpg")) == [outside]
    assert "Left out 2 links" in caplog.text


@pytest.mark.parametrize("pack", [zipped, tarred, lambda members: zipped({"inner.zip": zipped(members)})])
@pytest.mark.parametrize(
    ("limit", "message"), [("ALWAYS_ALLOWED_BYTES", "unpacks to"), ("MAX_FILES", "files")]
)
def test_limits(tmp_path, monkeypatch, pack, limit, message):
    monkeypatch.setattr(archives, limit, 2)
    with pytest.raises(EvenmixError, match=message):
        found(save(tmp_path, pack(PETS | {"zeros.jpg": bytes(2**21)})))
    assert not list(tmp_path.rglob("*.jpg"))


@pytest.mark.parametrize(
    "content",
    [
        zipped(PETS)[:-30],
        zipped(PETS, zipfile.ZIP_STORED).replace(b"jpgdog", b"jpgdig"),
        tarred(PETS)[:-30],
        tarred(PETS)[:30],
        tarred(PETS, "w")[:1024],
        tarred(PETS, "w")[:1100],
        b"",
        tarred(PETS, "w:zst")[:-30],
        zipped(PETS, zipfile.ZIP_ZSTANDARD).replace(b"\x28\xb5\x2f\xfd", b"junk"),  # the start of each frame
    ],
    ids=[
        "cut zip",
        "flipped zip",
        "cut gz",
        "stub of gz",
        "cut between files",
        "cut header",
        "empty",
        "cut zst",
        "flipped zst",
    ],
)
@pytest.mark.parametrize("name", ["pets.zip", "pets"])
def test_damaged(tmp_path, content, name):
    with pytest.raises(EvenmixError, match=r"damaged|is not a folder"):
        found(save(tmp_path, content, name))


def test_after_a_kill_and_several_at_once(tmp_path):
    archive = save(tmp_path, zipped(PETS))
    folder = archives.unpack(archive)
    (folder / "pets/cat/half.jpg").touch()
    folder.rename(folder.with_name("partial"))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(found, [archive] * 4)) == [LABELS] * 4

import io
import json
import struct
import sys
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

import evenmix
from evenmix.data.options import DataOptions
from evenmix.data.pixels.decode import UnreadablePicture, read_picture
from small_runs import FITTED, train


@pytest.fixture
def formats(shared_data):
    return shared_data / "formats"


def saved(image, format="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream


def png(width, height, depth, colour_type, scanlines):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(scanlines)) + chunk(b"IEND", b"")
    return io.BytesIO(b"\x89PNG\r\n\x1a\n" + chunks)


def distance(one, other):
    return np.abs(one.astype(float) - other).mean()


def test_every_png_type_matches_its_reference_on_white(formats):
    files = sorted((formats / "pngsuite").glob("*.png"))
    assert len(files) > 40
    for file in files:
        rgba = np.reshape(json.loads(file.with_suffix(".json").read_text()), (32, 32, 4))
        rgba = rgba / (65535 if file.stem.endswith("16") else 255)
        expected = 255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])
        assert np.abs(read_picture(file, 32) - expected).max() < 2, file.name


@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientations_come_out_upright(formats, orientation):
    upright = read_picture(formats / "exif/Landscape_1.jpg", 64)
    assert distance(read_picture(formats / f"exif/Landscape_{orientation}.jpg", 64), upright) < 2


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "AVIF"])
def test_orientation_is_applied_once_in_other_formats(format):
    upright = Image.linear_gradient("L").resize((32, 32)).convert("RGB")
    exif = Image.Exif()
    exif[274] = 6
    stream = saved(upright.transpose(Image.Transpose.ROTATE_90), format, exif=exif.tobytes())
    assert distance(read_picture(stream, 32), np.asarray(upright)) < 3


@pytest.mark.parametrize("extension", ["avif", "bmp", "gif", "jpg", "ppm", "tif", "webp"])
def test_formats_agree_whatever_the_extension(formats, tmp_path, extension):
    (tmp_path / "a.png").write_bytes((formats / f"mixed/hopper.{extension}").read_bytes())
    assert distance(read_picture(tmp_path / "a.png", 32), read_picture(formats / "mixed/hopper.png", 32)) < 6


@pytest.mark.parametrize("format", ["JPEG2000", "PCX", "QOI", "TGA", "DIB"])
def test_rarer_formats(format):
    assert (read_picture(saved(Image.new("RGB", (8, 8), (9, 99, 199)), format), 4) == (9, 99, 199)).all()


def test_cmyk(formats):
    orange = saved(Image.new("CMYK", (16, 16), (0, 128, 255, 0)), "JPEG")
    assert distance(read_picture(orange, 4), (255, 127, 0)) < 2
    jpeg, tiff = (formats / "mixed" / name for name in ["pil_sample_cmyk.jpg", "tiff_strip_cmyk_jpeg.tif"])
    assert distance(read_picture(jpeg, 50), read_picture(tiff, 50)) < 3


@pytest.mark.parametrize("format", ["GIF", "PNG", "TIFF", "WEBP", "MPO"])
def test_the_first_frame_is_taken(format):
    red, blue = (Image.new("RGB", (16, 16), colour) for colour in ["red", "blue"])
    assert distance(read_picture(saved(red, format, save_all=True, append_images=[blue]), 4), (255, 0, 0)) < 3


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_sensor_data_in_16_bit_files_fills_the_range(bits):
    samples = np.random.default_rng(bits).integers(0, 2**bits, (16, 16, 3), np.uint16)
    expected = samples * (255 / (2**bits - 1))
    colour = png(16, 16, 16, 2, b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    assert np.abs(read_picture(colour, 16) - expected).max() <= 1
    for format in ["PNG", "TIFF"]:
        grey = saved(Image.fromarray(samples[..., 0].copy()), format)
        assert np.abs(read_picture(grey, 16) - expected[..., :1]).max() <= 1


def test_deep_files_are_neither_black_nor_white(formats):
    mixed = formats / "mixed"
    for name in ["12in16bit.tif", "16bit.cropped.tif", "tiff_16bit_RGB.tiff", "hopper_16bit.pgm"]:
        pixels = read_picture(mixed / name, 100)
        assert pixels.max() > 90 and pixels.mean() < 200 and pixels.std() > 3, name
    assert (
        read_picture(mixed / "16bit.MM.cropped.tif", 64) == read_picture(mixed / "16bit.cropped.tif", 64)
    ).all()


def test_heic(formats):
    stream = io.BytesIO()
    pytest.importorskip("pillow_heif").from_pillow(Image.new("RGB", (64, 64), (9, 99, 199))).save(stream)
    assert distance(read_picture(stream, 8), (9, 99, 199)) < 3
    for file in (formats / "mixed").iterdir():
        assert read_picture(file, 32).any(), file.name


def test_heic_without_the_extra_names_it(formats, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnreadablePicture, match=r"evenmix\[heic\]"):
        read_picture(formats / "mixed/zPug_3.heic", 32)


@pytest.fixture
def photo(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    noise = np.random.default_rng(0).integers(0, 256, (300, 500, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "photo.jpg", exif=exif)
    return tmp_path / "photo.jpg"


def test_a_photo_takes_four_lines_of_pillow(photo):
    with Image.open(photo) as image:
        image.draft("RGB", (64, 64))
        expected = ImageOps.exif_transpose(image).convert("RGB").resize((64, 64), Image.Resampling.BILINEAR)
    assert (read_picture(photo, 64) == np.asarray(expected)).all()


def test_a_pillow_image_equals_its_file_until_it_is_edited(photo):
    expected = read_picture(photo, 64)
    with Image.open(photo) as image:
        assert (read_picture(image, 64) == expected).all()
        image.load()
        assert (read_picture(image, 64) == expected).all()
        assert image.size == (500, 300) and image.getexif()[274] == 6
        image.paste((1, 2, 3), (0, 0, 500, 300))
        assert (read_picture(image, 64) == (1, 2, 3)).all()


def test_arrays():
    pixels = np.random.default_rng(0).integers(0, 60, (8, 8, 3), np.uint8)
    for array in [pixels, pixels.astype(int), pixels.astype(float), pixels / 255]:
        assert (read_picture(array, 8) == pixels).all()
    assert (read_picture(pixels[..., :1], 8) == pixels[..., :1]).all()
    with pytest.raises(UnreadablePicture, match="shape"):
        read_picture(pixels.transpose(2, 0, 1), 8)


def test_damaged_metadata_is_passed_over():
    stream = saved(Image.new("RGB", (8, 8), "white"), "PNG", exif=b"Exif\0\0rubbish")
    assert (read_picture(stream, 4) == 255).all()


def test_unreadable_files_give_their_reason(photo, tmp_path):
    for source, reason in [
        (io.BytesIO(), "empty"),
        (io.BytesIO(b"<html>Not found</html>"), "not a picture"),
        (io.BytesIO(photo.read_bytes()[:9000]), "truncated"),
        (png(20_000, 20_000, 8, 0, b""), "250 megapixels"),
        (tmp_path / "absent.jpg", "No such file"),
    ]:
        with pytest.raises(UnreadablePicture, match=reason):
            read_picture(source, 8)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_200_megapixel_photo_is_read():
    assert (read_picture(saved(Image.new("L", (16320, 12240), 128), "JPEG"), 8) == 128).all()


def tiff(values, **options):
    tifffile.imwrite(stream := io.BytesIO(), values, **options)
    return stream


FRAME = np.linspace(0, 1, 1024, dtype=np.float32).reshape(32, 32)


@pytest.mark.parametrize(
    ("spoilt", "value"), [(1, 2.1), (1, -9999), (300, -9999), (300, np.nan), (300, -3.4e38), (1, np.inf)]
)
def test_hot_pixels_and_no_data_do_not_blank_a_frame(spoilt, value):
    frame = FRAME.copy()
    frame.flat[:spoilt] = value
    assert np.abs(read_picture(tiff(frame), 32)[..., 0] - 255 * FRAME).flat[spoilt:].max() <= 1


def test_white_is_zero_and_saved_models_see_what_they_did():
    stream = tiff((65535 * (1 - FRAME)).astype(np.uint16), photometric="miniswhite")
    assert np.abs(read_picture(stream, 32)[..., 0] - 255 * FRAME).max() <= 1
    assert np.abs(read_picture(stream, 32, "each")[..., 0] - 255 * (1 - FRAME)).max() <= 1


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "metadata": {"axes": "CYX"}},
        {"ome": True, "metadata": {"axes": "CYX"}, "photometric": "minisblack"},
        {"photometric": "minisblack", "metadata": None, "compression": "lzw"},
        {"photometric": "minisblack", "planarconfig": "separate"},
    ],
)
@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 4095)])
def test_a_page_for_each_channel_is_read_as_colours(options, dtype, white):
    planes = np.stack([FRAME, FRAME.T, 1 - FRAME])
    assert (
        np.abs(
            read_picture(tiff((white * planes).astype(dtype), **options), 32)
            - 255 * planes.transpose(1, 2, 0)
        ).max()
        <= 1.1
    )
    with pytest.raises(UnreadablePicture, match="5 channels"):
        read_picture(tiff(np.zeros((5, 32, 32), np.uint16), **options), 32)


@pytest.mark.parametrize("fault", ["long text", "long profile", "bad checksum"])
def test_a_png_that_viewers_show_is_read(fault):
    info = PngImagePlugin.PngInfo()
    info.add_text("note", "x" * (2_000_000 if fault == "long text" else 9), zip=fault == "long text")
    profile = {"icc_profile": bytes(2_000_000)} if fault == "long profile" else {}
    content = saved(Image.new("RGB", (8, 8), (9, 99, 199)), pnginfo=info, **profile).getvalue()
    assert (read_picture(io.BytesIO(content.replace(b"xxxxxxxxx", b"yxxxxxxxx")), 4) == (9, 99, 199)).all()


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(photo, progressive):
    with Image.open(photo) as image:
        content = saved(image, "JPEG", progressive=progressive).getvalue()
    assert (read_picture(io.BytesIO(content[:-2]), 300) == read_picture(io.BytesIO(content), 300)).all()
    for size in (32, 300):
        with pytest.raises(UnreadablePicture, match="truncated"):
            read_picture(io.BytesIO(content[: len(content) // 2]), size)


def test_a_huge_transparent_picture_is_flattened_in_strips(monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(6, 5, 4), dtype=np.uint8)
    stream = saved(Image.fromarray(pixels).resize((1001, 1203), Image.Resampling.NEAREST))
    expected = read_picture(stream, 16)
    monkeypatch.setattr("evenmix.data.pixels.decode.FLATTENED_PIXELS", 200_000)
    assert distance(read_picture(stream, 16), expected) < 1


@pytest.mark.parametrize(
    ("dtype", "dim", "bright", "base"),
    [(np.uint16, 900, 3600, 0), (np.float32, 0.02, 0.08, 0), (np.uint16, 100, 400, 29000)],
)
def test_a_set_has_one_scale_which_the_model_keeps(tmp_path, dtype, dim, bright, base, no_report):
    random = np.random.default_rng(0)
    for number in range(40):
        name, top = [("dim", dim), ("bright", bright)][number % 2]
        frame = (base + top * np.kron(random.random((8, 8)), np.ones((4, 4)))).astype(dtype)
        frame[0, 0] = 65535 if number % 7 == 0 else frame[0, 0]
        (tmp_path / "set" / name).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(tmp_path / "set" / name / f"{number}.tif", frame)
    run = evenmix.load(train(tmp_path / "set", tmp_path / "run", *FITTED))
    black, white = run.predictor.network.blueprint.levels
    assert black <= base + dim / 10 and bright * 0.98 <= white - base < 2.5 * bright
    assert run.metrics["test"]["accuracy"] == 1
    for name in run.classes:
        assert {one.predicted for one in run.predict(tmp_path / "set" / name)} == {name}
        without = DataOptions(str(tmp_path / "set"), exclude=[name])
        assert run.evaluate(without, tmp_path / name).metrics["test"]["accuracy"] == 1
    assert run.predict(frame)[0].predicted == "bright"

"""Drawn pictures whose true groups are known."""

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

SIDE = 128


def thing(number):
    """Blots of all sizes, which have detail at every scale as a photo does."""
    random = np.random.default_rng([1, number])
    picture = Image.new("RGB", (SIDE, SIDE), "grey")
    pen = ImageDraw.Draw(picture)
    for radius in np.geomspace(50, 2, 90):
        corners = random.uniform(0, SIDE, 2) + random.uniform(-radius, radius, (5, 2))
        pen.polygon(corners.ravel().tolist(), tuple(random.integers(256, size=3).tolist()))
    return picture.filter(ImageFilter.GaussianBlur(0.7))


def cropped(picture, random, most=0.2):
    cut = random.uniform(0, most) * SIDE
    left, top = random.uniform(0, cut, 2)
    return picture.resize(picture.size, box=(left, top, left + SIDE - cut, top + SIDE - cut))


def shot(picture, random, gain=1.0):
    pixels = gain * np.asarray(picture) + random.normal(0, 2, (SIDE, SIDE, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


EDITS = {
    "cropped": lambda picture, random: cropped(picture, random, 0.25),
    "turned": lambda picture, random: picture.rotate(random.uniform(0, 360), Image.Resampling.BILINEAR),
    "turned on a larger canvas": lambda picture, random: picture.crop((0, 16, SIDE, SIDE - 16)).rotate(
        random.uniform(0, 360),
        Image.Resampling.BILINEAR,
        expand=True,
        fillcolor=random.choice(["black", "white"]),
    ),
    "flipped and cropped": lambda picture, random: ImageOps.flip(cropped(picture, random)),
    "exposed": lambda picture, random: shot(cropped(picture, random, 0.05), random, random.uniform(0.4, 1.4)),
    "faded": lambda picture, random: ImageEnhance.Color(picture).enhance(random.uniform(0, 0.5)),
}


def scratched(picture, random):
    marked, (x, y) = picture.copy(), random.uniform(30, 90, 2)
    ImageDraw.Draw(marked).line((x, y, x + 8, y + 6), "black", 2)
    return marked


def document(form, random):
    layout, page = np.random.default_rng([2, form]), Image.new("RGB", (3 * SIDE, 3 * SIDE), "white")
    pen = ImageDraw.Draw(page)
    for top in np.cumsum(layout.integers(30, 55, 7)).tolist():
        left, right = layout.integers(20, 110), layout.integers(250, 370)
        pen.rectangle((left, top, right, top + 24), outline="black", width=2)
        pen.text(
            (left + 6, top + 6), "".join(random.choice(list("abcdefg "), random.integers(5, 20))), "black"
        )
    return page


def save(root, entries):
    """Entries are (label, true group, picture). Returns each file's group, by its name under `root`."""
    truth = {}
    for number, (label, group, picture) in enumerate(entries):
        (root / label).mkdir(parents=True, exist_ok=True)
        picture.save(root / label / f"{number:04}.jpg", quality=88)
        truth[f"{label}/{number:04}.jpg"] = group
    return truth


def draw_for_stored_runs(root):
    """The pictures of tests/stored: one scene, one burst, and single pictures. A BMP is the same on any machine."""
    random = np.random.default_rng(0)
    scene, burst = random.integers(20, 235, (2, 32, 32, 3))
    pictures = {
        "belt": [scene + random.integers(-2, 3, scene.shape) for _ in range(33)],
        "bird": [burst + random.integers(-2, 3, burst.shape) for _ in range(4)],
    }
    for label, shots in pictures.items():
        (root / label).mkdir(parents=True)
        singles = random.integers(0, 256, (20 if label == "bird" else 3, 32, 32, 3))
        for number, pixels in enumerate([*shots, *singles]):
            name = f"visit{number // 2}_{number}" if number > 10 and label == "bird" else f"{number:02}"
            Image.fromarray(pixels.astype(np.uint8)).save(root / label / f"{name}.bmp")
    return root

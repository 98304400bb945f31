"""Class folders as people keep them."""

import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fslbench
from fslbench import UserError
from fslbench.datasets import decoding
from fslbench.datasets.own import listing
from own_images import collection_of, describe, labels_of, parts_of, picture, save, write_folders


def test_only_real_classes_count_and_what_was_skipped_is_reported(caplog):
    expected = dict(write_folders(count=2))
    for path in ("cat/.hidden.png", "cat/._0-0.png", ".thumbnails/a.png", "__MACOSX/cat/a.png", "loose.png"):
        save(picture(0, 9), f"images/{path}", format="PNG")
    for path in ("dog/LOUD.JPG", "dog/puppies/deep.Jpeg"):
        save(picture(1, len(path)), f"images/{path}")
        expected[path] = "dog"
    Path("images/owl").mkdir()
    Path("images/fox/notes.txt").write_text("no image")
    Path("images/fox/loop").symlink_to("..")
    found = collection_of()
    assert labels_of(found) == expected
    assert found.listing.classes == ["cat", "dog", "fox"]
    for skipped in ("(empty): owl", "fox/notes.txt", ".thumbnails", "(in no class's folder): loose.png", "fox/loop"):
        assert skipped in caplog.text


def sideways(upright):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    return upright.transpose(Image.Transpose.ROTATE_90), {"exif": exif, "quality": 100}


KINDS = {
    "grey.png": lambda image: (image.convert("L"), {}),
    "grey-alpha.png": lambda image: (image.convert("LA"), {}),
    "rgba.png": lambda image: (image.convert("RGBA"), {}),
    "palette.gif": lambda image: (image, {}),
    "cmyk.jpg": lambda image: (image.convert("CMYK"), {"quality": 100}),
    "16-bit.png": lambda image: (Image.fromarray(np.asarray(image)[..., 0].astype(np.uint16) * 257), {}),
    "16-bit.tif": lambda image: (Image.fromarray(np.asarray(image)[..., 0].astype(np.uint16) * 257), {}),
    "float.tif": lambda image: (Image.fromarray(np.asarray(image)[..., 0].astype(np.float32) / 255), {}),
    "rotated.jpg": sideways,
    "rotated.webp": sideways,
}


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_file_becomes_upright_rgb_at_its_brightness(name):
    upright = np.full((16, 16, 3), 50, np.uint8)
    upright[:8] = 200
    image, options = KINDS[name](Image.fromarray(upright))
    save(image, name, **options)
    assert np.abs(decoding.square(Path(name), 16).astype(int) - upright).max() <= 3


def test_what_is_transparent_turns_white_whatever_colour_it_hides():
    Image.new("RGBA", (8, 8), (9, 0, 0, 0)).save("clear.png")
    assert (decoding.square(Path("clear.png"), 4) == 255).all()


def test_all_broken_files_are_named_before_training(cli):
    write_folders()
    save(picture(0, 99, 200), cut := Path("images/cat/cut.jpg"))
    cut.write_bytes(cut.read_bytes()[:1500])
    Path("images/dog/page.png").write_text("<html>")
    status, _, err = cli("run --method ce --protocol", describe())
    assert status == 2
    assert all(name in err.splitlines()[-1] for name in ("cat/cut.jpg", "dog/page.png"))
    assert not list(Path("results").rglob("record.json"))


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_an_image_over_the_pixel_limit_is_refused_by_name(side):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    write_folders()
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    Path("images/fox/vast.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"")))
    with pytest.raises(UserError, match=r"vast\.png \(it has more than 150,000,000 pixels"):
        fslbench.run("ce", describe())


def test_too_many_files_are_refused(monkeypatch):
    write_folders()
    monkeypatch.setattr(listing, "MAX_IMAGES", 30)
    with pytest.raises(UserError, match="more than 30 entries"):
        collection_of()


def test_split_folders_are_the_split_and_lacking_parts_are_cut_from_training():
    write_folders("images/Train")
    write_folders("images/test", count=3, first=50)
    parts = parts_of(collection_of())
    assert {path for path, part in parts.items() if part == 2} == {path for path in parts if path.startswith("test/")}
    assert np.bincount(list(parts.values())).tolist() == [54, 6, 9]


def test_a_class_may_be_called_train():
    write_folders(classes=("bus", "train", "test"))
    assert collection_of().listing.classes == ["bus", "test", "train"]


def test_classes_sort_as_people_count():
    write_folders(classes=("10", "9", "B", "a"), count=1)
    assert collection_of().listing.classes == ["9", "10", "a", "B"]


@pytest.fixture
def decoded(monkeypatch):
    paths, square = [], decoding.square
    monkeypatch.setattr(decoding, "square", lambda path, side: paths.append(path.name) or square(path, side))
    return paths


def test_the_cache_survives_label_edits_and_notices_new_pixels(decoded):
    def pixels():
        files = collection_of().files
        return dict(zip(map(os.fsdecode, files.names), files.cached(16), strict=True))

    write_folders()
    before = pixels()
    assert len(decoded) == 60
    decoded.clear()
    Path("images/cat/0-3.png").rename("images/dog/0-3.png")
    Path("images/fox").rename("images/wolf")
    assert (pixels()["dog/0-3.png"] == before["cat/0-3.png"]).all()
    assert decoded == []

    stamp = (edited := Path("images/dog/1-1.png")).stat()
    save(picture(7, 7), edited)
    os.utime(edited, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert (pixels()["dog/1-1.png"] == np.asarray(picture(7, 7))).all()
    assert decoded == ["1-1.png"]


@pytest.mark.parametrize("pattern", ["*.bin", "*.npz"])
def test_a_damaged_cache_is_filled_again(pattern):
    write_folders()
    before = collection_of().files.cached(16)
    for file in Path("cache").rglob(pattern):
        file.write_bytes(file.read_bytes()[:40])
    assert (collection_of().files.cached(16) == before).all()

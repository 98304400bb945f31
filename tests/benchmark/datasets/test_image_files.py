import struct
import threading
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from fslbench import ImageFiles, UserError


def only(path, side=4):
    return ImageFiles.below(path.parent, [path.name]).read(side)[0]


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("L", 90, "grey.JPG", (90, 90, 90)),
        ("RGBA", (10, 20, 30, 255), "é.png", (10, 20, 30)),
        ("CMYK", (255, 0, 0, 0), "print.jpg", (0, 255, 255)),
        ("I;16", 128 * 257, "deep.png", (128, 128, 128)),
    ],
)
def test_every_kind_of_image_is_rgb_at_the_right_brightness(tmp_path, mode, colour, name, expected):
    Image.new(mode, (9, 7), colour).save(tmp_path / name)
    assert np.abs(only(tmp_path / name) - np.array(expected)).max() <= 1


def test_an_image_is_turned_upright_and_cut_from_its_middle(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "turned.png", exif=exif)
    assert np.array_equal(only(tmp_path / "turned.png", side=2), pixels[1:3])


@pytest.mark.parametrize("content", [b"", b"<html></html>", None])
def test_an_unreadable_image_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(UserError, match=r"cannot read the image .*a\.jpg"):
        only(tmp_path / "a.jpg")


@pytest.fixture
def shades(tmp_path):
    for shade in range(50):
        Image.new("L", (8, 8), shade).save(tmp_path / f"{shade}.png")
    return ImageFiles.below(tmp_path, [f"{shade}.png" for shade in range(50)])


def test_groups_come_back_in_order_and_an_abandoned_stream_leaves_no_thread(shades):
    groups = np.split(np.random.default_rng(0).permutation(50), [1, 36, 40, 45])
    assert [pixels[:, 0, 0, 0].tolist() for pixels in shades.stream(groups, 8)] == [list(rows) for rows in groups]
    next(shades.stream(groups, 8))
    assert not any("decode" in thread.name for thread in threading.enumerate())


@pytest.mark.parametrize("prefetch", [0, 3])
def test_a_stream_asks_for_just_so_many_groups_ahead(shades, prefetch):
    groups = iter(np.arange(50).reshape(10, 5))
    assert next(shades.stream(groups, 8, prefetch))[:, 0, 0, 0].tolist() == [0, 1, 2, 3, 4]
    assert len(list(groups)) == 9 - prefetch


def test_memory_does_not_grow_with_the_length_of_a_stream(shades):
    def peak(batches):
        tracemalloc.start()
        for _ in shades.stream((np.arange(20) for _ in range(batches)), 128):
            pass
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert min(peak(60), peak(60)) < 1.5 * peak(6)  # twice, since the interpreter's own tables grow now and then


@pytest.mark.parametrize(("suffix", "is_rotated"), [(bytes(4), True), (None, False)])
def test_damaged_exif_does_not_prevent_decoding(tmp_path, suffix, is_rotated):
    """The orientation is valid, and the resolution is text. Without a suffix, the whole block is truncated."""
    entries = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72\0\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + suffix if suffix else b"Exif\0\0II"
    pixels = np.zeros((16, 16, 3), np.uint8)
    pixels[:8] = 255
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif)
    (actual,) = ImageFiles.below(tmp_path, ["a.jpg"]).read(16)
    assert np.array_equal(actual > 128, np.rot90(pixels, -1 if is_rotated else 0) > 128)


def test_zero_filled_cache_is_computed_again(tmp_path):
    Image.new("RGB", (8, 8), (9, 9, 9)).save(tmp_path / "a.png")
    files = ImageFiles.below(tmp_path, ["a.png"])
    files.cached(8)
    (shard,) = (tmp_path / "cache").rglob("*.bin")
    shard.write_bytes(bytes(shard.stat().st_size))
    assert (files.cached(8) == 9).all()

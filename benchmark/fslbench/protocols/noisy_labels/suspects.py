"""Every image of a run, ranked by how likely its label is wrong: as a table, and as a contact sheet."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from fslbench.datasets.base import LabelledImages, Labels
from fslbench.datasets.image_files import ImageFiles
from fslbench.datasets.row_cache import Rows
from fslbench.protocols.serving import PICTURE_SIDE, pictures
from fslbench.records import SHEET_NAME, SUSPECTS_NAME
from fslbench.text import csv_bytes

COLUMNS = ("path", "given_label", "suggested_label", "trust", "split", "method_trust")
SHOWN, ACROSS = 60, 10
CELL, LINE, GAP = 140, 15, 8
FONT = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"


def probabilities(scores: NDArray[np.float32]) -> NDArray[np.float64]:
    """A softmax, unless `predict` has given probabilities itself."""
    values = scores.astype(np.float64)
    if values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=1e-4):
        return values
    powers = np.exp(values - values.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Judged:
    """One split's images."""

    split: str
    part: LabelledImages
    paths: list[str]
    suggested: Labels
    trust: NDArray[np.float64]
    """The probability of the given label."""

    @classmethod
    def of(cls, split: str, part: LabelledImages, scores: NDArray[np.float32], rows: Rows) -> Self:
        """An image that is no file goes by its row in the dataset's training or test part."""
        if isinstance(part.images, ImageFiles):
            paths = list(map(os.fsdecode, part.images.names.tolist()))
        else:
            paths = [f"{'test' if split == 'test' else 'train'}/{row}" for row in rows.tolist()]
        return cls(split, part, paths, scores.argmax(axis=1), probabilities(scores)[np.arange(len(part)), part.labels])


def suspects(judged: Sequence[Judged], classes: Sequence[str], method_trust: NDArray[Any] | None) -> dict[str, bytes]:
    """The first split is the training one, which alone has the method's own trust."""
    own = [] if method_trust is None else [float(f"{value:.6g}") for value in method_trust.tolist()]
    places = [(split, row) for split in judged for row in range(len(split.paths))]
    order = np.argsort(np.concatenate([split.trust for split in judged]), kind="stable").tolist()
    rows = [
        (
            split.paths[row],
            classes[split.part.labels[row]],
            classes[split.suggested[row]],
            float(f"{split.trust[row]:.6g}"),
            split.split,
            own[place] if place < len(own) else "",
        )
        for place in order
        for split, row in [places[place]]
    ]
    shown = [pictures(split.part.images, np.array([row]))[0] for split, row in map(places.__getitem__, order[:SHOWN])]
    return {SUSPECTS_NAME: csv_bytes([COLUMNS, *rows]), SHEET_NAME: _sheet(shown, rows)}


def _sheet(images: Sequence[NDArray[np.uint8]], rows: Sequence[Sequence[Any]]) -> bytes:
    font, height = ImageFont.truetype(str(distribution("matplotlib").locate_file(FONT)), 11), PICTURE_SIDE + 4 * LINE
    sheet = Image.new("RGB", (GAP + ACROSS * CELL, 3 * LINE + -(-len(images) // ACROSS) * height), "white")
    draw = ImageDraw.Draw(sheet)

    def fitted(text: str, keep: slice) -> str:
        text = "".join(character if character.isprintable() else "?" for character in text)
        while draw.textlength(text, font) > CELL - GAP:
            text = text[keep]
        return text

    title = f"The {len(images)} most doubtful of {len(rows):,} labels, in the order of {SUSPECTS_NAME}"
    draw.text((GAP, LINE), title, "black", font)
    for place, (pixels, (path, given, suggested, trust, *_)) in enumerate(zip(images, rows, strict=False)):
        left, top = GAP + place % ACROSS * CELL, 3 * LINE + place // ACROSS * height
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        sheet.paste(picture.resize((PICTURE_SIDE, PICTURE_SIDE), Image.Resampling.BICUBIC), (left, top))
        lines = [
            (fitted(f"{trust:.1%} given: {given[:40]}", slice(-1)), "#b03000"),
            (fitted(f"suggested: {suggested[:40]}", slice(-1)), "#005a90"),
            (fitted(path[-40:], slice(1, None)), "#555555"),
        ]
        for number, (text, colour) in enumerate(lines):
            draw.text((left, top + PICTURE_SIDE + 2 + number * LINE), text, colour, font)
    sheet.save(out := io.BytesIO(), "PNG", compress_level=1)
    return out.getvalue()

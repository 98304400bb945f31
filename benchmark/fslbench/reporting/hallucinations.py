"""Pictures of what a multi-class method makes of its shots."""

import warnings
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
lazy from sklearn.manifold import TSNE, Isomap

from fslbench.reporting.figures import Arrays

PROJECTIONS = {"tsne": "t-SNE", "isomap": "ISOMAP"}
PERPLEXITY, NEIGHBOURS = 30, 10
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")  # told apart with any colour vision
SPACES = {
    "points_features": "the extractor's features",
    "points_embedded": "as the classifier reads them",
    "points_appearance": "appearance of real images: classes should mix",
}
STYLES: dict[str, dict[str, Any]] = {
    "real": {"marker": "o", "s": 14, "alpha": 0.45, "linewidths": 0},
    "hallucinated": {"marker": "x", "s": 16, "linewidths": 0.8},
    "shot": {"marker": "*", "s": 260, "edgecolors": "black", "zorder": 3},
}
ROWS = {
    "images_shot": "a shot",
    "images_reference": "reference",
    "images_nearest_in_class": "nearest real,\nin its class",
    "images_nearest": "nearest real,\nin any class",
}
CAPTION = (
    "A column is one hallucinated feature, shown by the real image whose feature is nearest to it.\n"
    "Searching within its class makes the class look right by construction; the last row does not."
)


def _project(points: NDArray[np.float32], kind: str) -> NDArray[np.float64]:
    """One joint, seeded fit."""
    if len(points) < 4 or points.shape[1] < 2 or not np.ptp(points, axis=0).any():  # nothing to unfold
        return np.stack([points[:, 0], points[:, -1]], axis=1).astype(float)
    with warnings.catch_warnings(action="ignore"):  # ISOMAP joins separate clusters, and says so
        if kind == "isomap":
            return Isomap(n_neighbors=min(NEIGHBOURS, len(points) - 1), eigen_solver="dense").fit_transform(points)
        return TSNE(perplexity=min(PERPLEXITY, (len(points) - 1) / 3), random_state=0).fit_transform(points)


def projections(arrays: Arrays, kind: str) -> Figure:
    """Real, hallucinated and given features of a few novel classes, in each space that the method has."""
    spaces = [name for name in SPACES if name in arrays]
    figure = Figure((max(7.5, 5 * len(spaces)), 6), layout="constrained")
    kinds, classes = arrays["point_kinds"], arrays["point_classes"]
    for axes, space in zip(figure.subplots(1, len(spaces), squeeze=False)[0], spaces, strict=True):
        shown = (kinds == "real") | (space != "points_appearance")
        places, colours = _project(arrays[space][shown], kind), np.take(COLOURS, classes[shown], mode="wrap")
        for name, style in STYLES.items():
            chosen = kinds[shown] == name
            axes.scatter(places[chosen, 0], places[chosen, 1], c=colours[chosen].tolist(), **style)
        axes.set(title=f"{PROJECTIONS[kind]}, {SPACES[space]}", xticks=[], yticks=[])
    keys = [(str(name), "s", colour) for name, colour in zip(arrays["classes"], COLOURS, strict=False)]
    keys += [(name, style["marker"], "grey") for name, style in STYLES.items() if name in kinds]
    handles = [Line2D([], [], linestyle="", marker=marker, color=colour, markersize=9) for _, marker, colour in keys]
    figure.legend(handles, [key[0] for key in keys], loc="outside lower center", ncols=4 * min(2, len(spaces)))
    return figure


def nearest_images(arrays: Arrays) -> Figure:
    rows, columns = [name for name in ROWS if name in arrays], len(arrays["images_shot"])
    figure = Figure((max(8, 1.2 + 1.1 * columns), 1.3 + 1.15 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), columns, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for row, name in zip(grid, rows, strict=True):
        row[0].set_ylabel(ROWS[name], size=9)
        for axes, image in zip(row, arrays[name], strict=True):
            axes.imshow(image, cmap="gray", vmin=0, vmax=255)
    for axes, name in zip(grid[0], np.repeat(arrays["classes"], columns // len(arrays["classes"])), strict=True):
        axes.set_title(str(name)[:16], size=9)
    figure.supxlabel(CAPTION, size=9)
    return figure

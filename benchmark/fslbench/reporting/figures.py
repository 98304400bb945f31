"""A run's figures. They need no display, and leave pyplot's state alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from fslbench.records import Record, Tally

Arrays = Mapping[str, NDArray[Any]]
SCORES = {"validation_score": "validation", "test_score": "test"}
SCORE_TITLES = {  # where the curve is not the headline's
    "multiclass": "1-shot accuracy by the nearest mean",
    "episodic": "accuracy on the episodes that choose the epoch",
}
MAX_PANELS = 24
MAX_NAMED_CLASSES = 14
BLUE, ORANGE = "#0072b2", "#d55e00"  # told apart with any colour vision


def curves(record: Record) -> Figure:
    """The held-out scores, then a panel for each number that the method logged."""
    logged = [name for name in record.curves if name not in SCORES][: MAX_PANELS - 1]
    columns = min(3, 1 + len(logged))
    rows = -(-(1 + len(logged)) // columns)
    figure = Figure((max(6, 4.2 * columns), 0.4 + 3.2 * rows), layout="constrained")
    first, *others = (figure.add_subplot(rows, columns, place + 1) for place in range(1 + len(logged)))
    for (name, label), colour in zip(SCORES.items(), (BLUE, ORANGE), strict=True):
        if name in record.curves:
            _line(first, record.curves[name], colour, label)
    if record.selected_epoch:
        first.axvline(record.selected_epoch, color="grey", linestyle=":", label="best on validation")
    first.set_title(SCORE_TITLES.get(record.family, record.headline))
    first.legend()
    for axes, name in zip(others, logged, strict=True):
        axes.sharex(first)
        _line(axes, record.curves[name], BLUE)
        axes.set_title(name)
    return figure


def _line(axes: Axes, values: list[float | None], colour: str, label: str | None = None) -> None:
    axes.plot(np.arange(1, len(values) + 1), np.array(values, float), ".-", markersize=3, color=colour, label=label)
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.grid(alpha=0.3)


def transition(arrays: Arrays) -> Figure:
    """The estimated noise matrix beside the true one, if that is known, on one colour scale."""
    matrices = {
        t: arrays[key] for t, key in (("estimated", "transition"), ("true", "true_transition")) if key in arrays
    }
    figure = Figure((1.2 + 5.2 * len(matrices), 5.6), layout="constrained")
    count = len(arrays["transition"])
    names = [str(name) for name in arrays.get("classes", range(count))]
    for axes, (title, matrix) in zip(
        figure.subplots(1, len(matrices), squeeze=False)[0], matrices.items(), strict=True
    ):
        image = axes.imshow(matrix, vmin=0, vmax=1, cmap="Blues")
        axes.set(title=title, xlabel="observed label", ylabel="true class")
        if count <= MAX_NAMED_CLASSES:
            axes.set_xticks(range(count), names, rotation=45, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(count), names)
            for row, column in np.argwhere(matrix >= 0.005):
                value = matrix[row, column]
                colour = "white" if value > 0.55 else "black"
                axes.text(column, row, f"{100 * value:.0f}", ha="center", va="center", size=8, color=colour)
    figure.colorbar(
        image, ax=figure.axes, shrink=0.7, format=lambda x, _: f"{100 * x:.0f}", label="% of the true class"
    )
    return figure


def trust(arrays: Arrays, auc: float | None) -> Figure:
    """The trust scores of right and of wrong labels, or of all where the truth is unknown."""
    figure = Figure((7, 4.2), layout="constrained")
    axes, scores = figure.subplots(), arrays["trust"].astype(float)
    groups = [("labels", scores, BLUE)]
    if "true_labels" in arrays:
        right = arrays["observed_labels"] == arrays["true_labels"]
        groups = [("right labels", scores[right], BLUE), ("wrong labels", scores[~right], ORANGE)]
    edges = np.histogram_bin_edges(scores, 50)
    for label, values, colour in groups:
        axes.hist(values, edges.tolist(), color=colour, alpha=0.6, label=f"{len(values):,} {label}")
    axes.set(xlabel="trust", ylabel="training images", title="" if auc is None else f"trust_auc {auc:.3f}")
    axes.legend()
    return figure


def episodes(tally: Tally) -> Figure:
    """How the accuracy spreads over the episodes."""
    figure = Figure((7, 4.2), layout="constrained")
    axes, accuracies = figure.subplots(), tally.percentages()
    hits, counts = np.unique(accuracies, return_counts=True)
    axes.bar(hits, counts, width=100 / tally.count, color=BLUE)
    axes.axvline(accuracies.mean(), color=ORANGE, label=f"mean {accuracies.mean():.2f}")
    axes.set(xlabel=f"accuracy on an episode's {tally.count} queries", ylabel="episodes")
    axes.legend()
    return figure

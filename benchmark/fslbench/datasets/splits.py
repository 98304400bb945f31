"""Splits that are the same for every seed."""

import numpy as np

from fslbench.datasets.row_cache import Rows
from fslbench.streams import stream


def _shuffled_by_class(labels: Rows, axes: tuple[object, ...]) -> tuple[Rows, Rows, Rows]:
    """The indices grouped by class and shuffled within it, with each one's rank in its class and its class's size."""
    shuffled = stream("split", *axes).permutation(len(labels))
    counts = np.bincount(labels)
    ranks = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return shuffled[np.argsort(labels[shuffled], kind="stable")], ranks, np.repeat(counts, counts)


def stratified_order(labels: Rows, *axes: object) -> Rows:
    """A shuffle of the indices in which any stretch holds the classes in proportion. `axes` name its stream."""
    grouped, ranks, sizes = _shuffled_by_class(labels, axes)
    return grouped[np.argsort((ranks + 0.5) / sizes, kind="stable")]


def cap_each_class(labels: Rows, most: int, *axes: object) -> Rows:
    """The indices that stay when no class keeps more than `most`."""
    grouped, ranks, _ = _shuffled_by_class(labels, axes)
    return np.sort(grouped[ranks < most])


def random_classes(name: str, count: int) -> tuple[list[int], list[int]]:
    """Validation and novel classes for a dataset that has no published ones: 16 and 20 of each hundred."""
    order = stream("classes", name).permutation(count).tolist()
    first, second = round(0.16 * count), round(0.36 * count)
    return sorted(order[:first]), sorted(order[first:second])


def cut_each_class(labels: Rows, share: float, *axes: object) -> tuple[Rows, Rows]:
    """The indices that stay, and those cut off: `share` of each class, rounded, but at least one."""
    grouped, ranks, sizes = _shuffled_by_class(labels, axes)
    cut = ranks < np.maximum(1, np.rint(share * sizes))
    return np.sort(grouped[~cut]), np.sort(grouped[cut])

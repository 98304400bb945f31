"""Finds copies of one picture: the same pixels, or nearly so after saving it again or resizing it."""

from collections.abc import Iterator

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.spatial import KDTree

from fslbench.datasets.image_files import ImageFiles
from fslbench.datasets.row_cache import Rows, cached_rows
from fslbench.streams import fingerprint

SIDE, CELLS, NEIGHBOURS = 32, 4, 6
CHUNK = 1024
# In levels of 255. Only images whose cells' means all agree are compared pixel by pixel.
CELL_TOLERANCE, MEAN_TOLERANCE, PIXEL_TOLERANCE = 2, 3, 32
CONTRAST_SHARE = 1 / 8  # of the pixels' spread: on a plain ground, a small difference is all that there is


def joined(count: int, *links: tuple[Rows, Rows]) -> Rows:
    """A number for each of `count` things, equal for those that the links connect."""
    first, second = (np.concatenate(ends) for ends in zip(*links, strict=True))
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def to_the_first(numbers: np.ndarray) -> tuple[Rows, Rows]:
    """Links from each thing to the first with its number."""
    _, firsts, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    return np.arange(len(numbers)), firsts[inverse]


def duplicates(files: ImageFiles, similar: bool) -> Rows:
    """A number for each file, equal for copies. It decodes every new file, and so names any that is broken."""
    keys, firsts, inverse = np.unique(files.keys(), return_index=True, return_inverse=True)

    def compute(rows: Rows) -> Iterator[Rows]:
        yield _among_distinct_files(files[np.sort(firsts)], similar)[np.argsort(np.argsort(firsts))][rows]

    return cached_rows("duplicates", [2, fingerprint(keys), similar], keys, compute)[:][inverse]


def _among_distinct_files(files: ImageFiles, similar: bool) -> Rows:
    pixels, step = files.cached(SIDE), SIDE // CELLS
    hashes, means = [], []
    for start in range(0, len(files), CHUNK):
        chunk = pixels[start : start + CHUNK]
        hashes += [hash(image.tobytes()) for image in chunk]
        strips = chunk.reshape(-1, CELLS, step, SIDE * 3).sum(2, dtype=np.uint16)
        means.append(strips.reshape(-1, CELLS**2, step * 3).mean(2) / step)
    links = [to_the_first(np.array(hashes))]
    if similar:
        distinct = np.unique(links[0][1])
        cells = np.concatenate(means)[distinct]
        near = KDTree(cells).query(cells, NEIGHBOURS, p=np.inf, distance_upper_bound=CELL_TOLERANCE, workers=-1)[1]
        rows, ranks = np.nonzero((near < len(cells)) & (near != np.arange(len(cells))[:, None]))
        pairs = distinct[np.stack([rows, near[rows, ranks]])]
        for first, second in np.split(pairs, range(CHUNK, len(rows), CHUNK), axis=1):
            one, other = (pixels[side].reshape(-1, SIDE * SIDE * 3).astype(np.float32) for side in (first, second))
            gaps = np.abs(one - other)
            alike = (gaps.mean(1) <= MEAN_TOLERANCE) & (gaps.max(1) <= PIXEL_TOLERANCE)
            alike &= np.sqrt(np.square(gaps).mean(1)) <= CONTRAST_SHARE * one.std(1)
            links.append((first[alike], second[alike]))
    return joined(len(files), *links)

"""Wrong supports, after Liang et al. 2022. Every class keeps its size and its label, and queries stay clean."""

from dataclasses import replace

import numpy as np

from fslbench.datasets.episodes import ClassIndex, Episodes, Sampling, distinct, repeats
from fslbench.datasets.row_cache import Rows
from fslbench.errors import UserError

KINDS = {
    "sym": "images of the episode's other classes",
    "paired": "images of one partner class in the episode",
    "outlier": "images of the split's classes that are not in the episode",
}


def most_from_one_class(sampling: Sampling) -> int:
    """Under symmetric noise. It leaves the right supports the largest group, if there are two or more."""
    return max(1, sampling.shots - sampling.wrong - 1)


def require(index: ClassIndex, sampling: Sampling) -> None:
    """Refuse episodes that cannot be drawn, or cannot be corrupted."""
    index.require(sampling)
    ways, wrong = sampling.ways, sampling.wrong
    if sampling.noise == "sym" and (ways - 1) * most_from_one_class(sampling) < wrong:
        raise UserError(
            f"sym noise takes at most {most_from_one_class(sampling)} of {wrong} wrong supports from one class, and "
            f"{ways} ways are too few for that; use more ways, a lower rate, or paired noise"
        )
    if sampling.noise == "outlier" and np.sort(index.sizes)[:-ways].sum() < ways * wrong:
        raise UserError(
            f"outliers come from the {index.role} classes outside an episode, and {ways} of {len(index.names)} leave "
            f"fewer than {ways * wrong} images; use fewer ways"
        )


def corrupted(random: np.random.Generator, index: ClassIndex, sampling: Sampling, clean: Episodes) -> Episodes:
    """The same episodes, with `sampling.wrong` of each class's supports replaced, at random places."""
    if not sampling.wrong:
        return clean
    require(index, sampling)
    if sampling.noise == "outlier":
        wrong = _outliers(random, index, clean.classes, sampling.wrong)
    else:
        used = np.concatenate([clean.support, clean.queries], axis=-1)
        spares = index.pick(random, clean.classes, sampling.spares, besides=used)
        wrong = _symmetric(random, spares, sampling) if sampling.noise == "sym" else _paired(random, spares)
    support = clean.support.copy()
    np.put_along_axis(support, distinct(random, np.full_like(clean.classes, sampling.shots), sampling.wrong), wrong, -1)
    return replace(clean, support=support)


def _symmetric(random: np.random.Generator, spares: Rows, sampling: Sampling) -> Rows:
    """Each class in turn borrows from the others that still have spares. An episode at a dead end starts again."""
    count, ways, stock = spares.shape
    wrong, due = np.empty((count, ways, sampling.wrong), np.int64), np.arange(count)
    while len(due):
        each, lent, stuck = np.arange(len(due)), np.zeros((len(due), ways), np.int64), np.zeros(len(due), bool)
        for borrower in random.permutation(ways):
            limit = np.minimum(stock, lent + most_from_one_class(sampling))
            limit[:, borrower] = 0
            for place in range(sampling.wrong):
                willing = lent < limit
                stuck |= ~willing.any(axis=1)
                lender = np.where(willing, random.random(willing.shape), -1).argmax(axis=1)
                wrong[due, borrower, place] = spares[due, lender, lent[each, lender] % stock]
                lent[each, lender] += 1
        due = due[stuck]
    return wrong


def _paired(random: np.random.Generator, spares: Rows) -> Rows:
    count, ways, _ = spares.shape
    partners = np.tile(np.arange(ways), (count, 1))
    while (due := (partners == np.arange(ways)).any(axis=1)).any():
        partners[due] = random.permuted(partners[due], axis=1)
    return np.take_along_axis(spares, partners[..., None], axis=1)


def _outliers(random: np.random.Generator, index: ClassIndex, classes: Rows, wrong: int) -> Rows:
    count, ways = classes.shape
    inside = np.zeros((count, len(index.names)), bool)
    np.put_along_axis(inside, classes, True, axis=1)
    rows, due = np.empty((count, ways * wrong), np.int64), np.ones((count, ways * wrong), bool)
    while due.any():
        rows[due] = random.choice(index.rows, due.sum())
        due = np.take_along_axis(inside, index.labels[rows], axis=1) | repeats(rows)
    return rows.reshape(count, ways, wrong)

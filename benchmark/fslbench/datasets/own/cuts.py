"""Seeded splits that keep some things together, and that a few corrected labels hardly change."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fslbench.datasets.row_cache import Rows


def cut(labels: Rows, units: Rows, keys: Sequence[bytes], wanted: Rows, salt: str) -> NDArray[np.bool_]:
    """A mask of whole units, with about `wanted[c]` things of each class c, that leaves one of each class behind.

    Units are tried in an order that their things' `keys` and the `salt` decide, and taken if that comes nearer to what
    is wanted. If none does, the smallest is taken that can be.
    """
    members = defaultdict[int, Counter[int]](Counter)
    places: dict[int, bytes] = {}
    for label, unit, key in zip(labels.tolist(), units.tolist(), keys, strict=True):
        members[unit][label] += 1
        place = hashlib.sha256(salt.encode() + key).digest()
        places[unit] = min(place, places.get(unit, place))
    lacking, left, taken = wanted.tolist(), np.bincount(labels).tolist(), []

    def spared(unit: int) -> bool:
        return all(count < left[label] for label, count in members[unit].items())

    order = sorted(places, key=places.__getitem__)
    for unit in order:
        if sum(n * (2 * lacking[label] - n) for label, n in members[unit].items()) > 0 and spared(unit):
            taken.append(unit)
            for label, count in members[unit].items():
                lacking[label] -= count
                left[label] -= count
    return np.isin(units, taken or sorted(filter(spared, order), key=lambda unit: members[unit].total())[:1])


def shares(labels: Rows, classes: int, share: float) -> Rows:
    """That share of each class, rounded, and at least one image."""
    return np.maximum(1, np.rint(share * np.bincount(labels, minlength=classes))).astype(np.int64)

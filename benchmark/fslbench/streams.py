"""Digests, and the random streams derived from them.

A stream is named by the axes it depends on, so that drawing from one never shifts another.
"""

import hashlib
import json

import numpy as np
from numpy.typing import NDArray


def digest(*values: object) -> str:
    """A stable 64-bit hash of JSON values, in hexadecimal."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def fingerprint(*arrays: NDArray[np.generic]) -> str:
    """A stable hash of the arrays' shapes, types and contents."""
    return digest(*((a.shape, a.dtype.str, hashlib.sha256(np.ascontiguousarray(a).data).hexdigest()) for a in arrays))


def derive_seed(*axes: object) -> int:
    return int(digest(*axes), 16)


def stream(*axes: object) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*axes))

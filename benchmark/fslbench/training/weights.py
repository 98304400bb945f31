"""A user's checkpoint, as a backbone's starting weights."""

import argparse
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
lazy from safetensors.torch import load_file

from fslbench.errors import UserError, some
from fslbench.files import PathLike
from fslbench.streams import digest
from fslbench.training.backbones import Backbone

HEADS = ("fc", "head", "heads", "classifier", "linear")  # a checkpoint's own classifier is left aside
COUNTER = "num_batches_tracked"  # old checkpoints lack it
NUMPY_SCALAR = np.float64(0).__reduce__()[0]
# What training scripts save beside the weights: their arguments and scores. Constructing these runs no other code.
METADATA_TYPES: list[Any] = [
    argparse.Namespace,
    (PurePosixPath, "pathlib.PosixPath"),
    (PurePosixPath, "pathlib._local.PosixPath"),
    NUMPY_SCALAR,
    (NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
]


@dataclass(frozen=True)
class Weights:
    path: Path
    part: str
    """Which of several networks in the file, as the start of its keys."""
    hash: str

    @classmethod
    def find(cls, given: PathLike) -> Self:
        """FILE, or FILE:PART."""
        path, part = Path(given).expanduser().absolute(), ""
        if not path.exists() and ":" in path.name:
            name, _, part = path.name.rpartition(":")
            path = path.with_name(name)
        return cls(path, part, digest(_hash(path), part)[:12] if part else _hash(path)[:12])

    def __str__(self) -> str:
        return f"{self.path}:{self.part}" if self.part else str(self.path)

    def load_into(self, network: Backbone, name: str) -> None:
        """Every key and shape must match, under whatever wrapper each side has."""
        if Weights.find(str(self)) != self:
            raise UserError(f"the weights {self.path} have changed since the command began; repeat it")
        state = network.state_dict()
        levels = zip(*(key.split(".")[:-1] for key in state), strict=False)
        wrapper = "".join(f"{names[0]}." for names in takewhile(lambda names: len(set(names)) == 1, levels))
        wanted = {key.removeprefix(wrapper): value for key, value in state.items()}
        saved = {key: value for key, value in _tensors(_read(self.path)) if f"{key}.".startswith(self._start)}
        starts = {key[:n] for key in saved for n in _cuts(key) if key[n:] in wanted}
        parts = {s: {key.removeprefix(s): v for key, v in saved.items() if key.startswith(s)} for s in sorted(starts)}
        parts = {start: network.adapt_checkpoint(part) for start, part in parts.items()}
        faults = {start: _faults(wanted, part) for start, part in parts.items()}
        fitting = {start: parts[start] for start, found in faults.items() if not found}
        if not fitting:
            nearest = max(parts, key=lambda start: len(parts[start].keys() & wanted.keys()), default="")
            cause = "; ".join(faults.get(nearest) or _faults(wanted, saved))
            raise UserError(f"the weights {self} do not fit {name}: {cause}; name their network with --backbone")
        first, *others = fitting.values()
        if any(
            not torch.equal(first[key], other[key])
            for other in others
            for key in wanted.keys() & first.keys() & other.keys()
        ):
            choices = [f"{self.path.name}:{start.removesuffix('.')}" for start in fitting]
            raise UserError(f"{self.path} holds several networks that fit; give --weights one of {some(choices, 6)}")
        with torch.no_grad():
            for key in wanted.keys() & first.keys():
                wanted[key].copy_(first[key])

    @property
    def _start(self) -> str:
        return f"{self.part}." if self.part else ""


def _hash(path: Path) -> str:
    try:
        entry = path.stat()
        return _hash_as_stamped(path, entry.st_size, entry.st_mtime_ns, entry.st_ctime_ns)
    except OSError as error:
        raise UserError(f"cannot read the weights {path} ({error.strerror}); name a file with --weights") from error


@cache
def _hash_as_stamped(path: Path, *stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read(path: Path) -> object:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(METADATA_TYPES):
            return torch.load(path, "cpu", weights_only=True)
    except Exception as error:
        raise UserError(
            f"the weights {path} are damaged, or hold objects that are not safe to load; save the tensors alone, with "
            "torch.save(network.state_dict(), FILE) or as FILE.safetensors"
        ) from error


def _tensors(value: object, key: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield key.removeprefix("."), value
    elif isinstance(value, Mapping) and key.count(".") < 32:
        for name, item in value.items():
            yield from _tensors(item, f"{key}.{name}")


def _cuts(key: str) -> list[int]:
    return [0, *(place + 1 for place, character in enumerate(key) if character == ".")]


def _faults(wanted: Mapping[str, Tensor], saved: Mapping[str, Tensor]) -> list[str]:
    kinds = {
        "missing": [key for key in wanted if key not in saved and not key.endswith(COUNTER)],
        "unexpected": [key for key in saved if key not in wanted and key.partition(".")[0] not in HEADS],
        "of another shape": [
            f"{key} {list(saved[key].shape)} for {list(value.shape)}"
            for key, value in wanted.items()
            if key in saved and saved[key].shape != value.shape
        ],
    }
    return [f"{kind}: {some(keys)}" for kind, keys in kinds.items() if keys]

"""Which runs a sweep's description stands for."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from fslbench.errors import Unsuited, UserError, unknown
from fslbench.experiments.blocks import MAX_RUNS, Block, Variant
from fslbench.experiments.lookup import find_method, find_protocol
from fslbench.experiments.request import Request
from fslbench.protocols.base import Protocol
from fslbench.registry import installed
from fslbench.training.runtime import Runtime


@dataclass(frozen=True)
class Cell:
    """One set of parameters on one protocol, for all the block's seeds."""

    request: Request
    block: Block


def expand(blocks: list[Block], options: Mapping[str, Any]) -> tuple[list[Cell], list[str]]:
    """The cells, and a note on each pair that does not go together. `options` are those of `Request.make`."""
    rows = [(block, *row) for block in blocks for row in _rows(block)]
    count = sum(len(b.protocols) * len(b.seeds) * math.prod(map(len, v.grid.values())) for b, _, v in rows)
    if count > MAX_RUNS:
        raise UserError(f"the sweep has {count:,} runs, and the limit is {MAX_RUNS:,}; split it")
    protocols = _protocols(blocks)
    cells, notes, strangers = [], [], defaultdict(list)
    for block, name, variant in rows:
        shared: dict[str, Any] = {
            "budget": block.budget,
            "backbone": block.backbone,
            "weights": block.weights,
            "frozen": block.frozen,
            "split": block.split,
            "variant": name,
        }
        for protocol, point in product(map(protocols.__getitem__, block.protocols), product(*variant.grid.values())):
            params = variant.params | dict(zip(variant.grid, point, strict=True))
            request = Request.make(variant.method, protocol, params=params, **shared, **options)
            if request.method.family != protocol.family:
                strangers[protocol.name].append(name or request.method.name)
                continue
            try:
                request.checked(Runtime.choose("cpu"))
                cells.append(Cell(request, block))
            except Unsuited as error:
                notes.append(f"skipped: {str(error).partition(';')[0]}")
    notes += [f"skipped on {p}, as of another family: {', '.join(dict.fromkeys(m))}" for p, m in strangers.items()]
    if not cells:
        raise UserError(
            f"no method fits any of the protocols ({notes[0]}); see the families in `fslbench list methods`"
        )
    return cells, list(dict.fromkeys(notes))


def _protocols(blocks: list[Block]) -> dict[Any, Protocol]:
    """Each is read once, and no two share a name."""
    found = {given: find_protocol(given) for given in dict.fromkeys(p for block in blocks for p in block.protocols)}
    by_name: dict[str, Protocol] = {}
    for protocol in found.values():
        if (first := by_name.setdefault(protocol.name, protocol)).reference != protocol.reference:
            raise UserError(f"{first.reference} and {protocol.reference} are both called {first.name}; set a `name`")
    return {given: by_name[protocol.name] for given, protocol in found.items()}


def _rows(block: Block) -> Iterator[tuple[str | None, Variant]]:
    """Each method and variant, with those of the block's parameters that it has and does not set itself."""
    known = installed().classes["method"]
    if taken := [name for name in block.variants if name.lower() in known or name.split() != [name]]:
        raise UserError(f"the variant {taken[0]!r} needs another name: one word, and no method's")
    listed = (
        known if str(method).lower() == "all" else [method]
        for method in block.methods
        if str(method) not in block.variants
    )
    rows = [*((None, Variant(method=method)) for methods in listed for method in methods), *block.variants.items()]
    for table in (block, *block.variants.values()):
        if twice := table.params.keys() & table.grid.keys():
            raise UserError(f"{min(twice)} is both set and in the grid; leave it out of one")
    fields = [find_method(variant.method).Params.model_fields for _, variant in rows]
    for name in (*block.params, *block.grid, *block.space):
        if not any(name in own for own in fields):
            raise unknown("parameter", name, {name for own in fields for name in own})
    for (label, variant), own in zip(rows, fields, strict=True):
        inherited = own.keys() - variant.params.keys() - variant.grid.keys()
        params, grid = ({n: v for n, v in table.items() if n in inherited} for table in (block.params, block.grid))
        yield label, Variant(method=variant.method, params=params | variant.params, grid=grid | variant.grid)

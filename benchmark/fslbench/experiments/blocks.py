"""A sweep's description, from arguments and from a TOML file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, ValidationError

from fslbench.errors import UserError, unknown
from fslbench.files import PathLike
from fslbench.reporting.commands import FILE_NAME, names
from fslbench.text import normal_keys, read_toml

MAX_RUNS = 50_000
SYNONYMS = {"method": "methods", "protocol": "protocols", "variant": "variants", "set": "params", "run": "runs"}
MERGED = ("params", "grid", "space")


def _seeds(given: object) -> object:
    """A count, a list, or text such as "3", "0,2" or "3-5"."""
    if isinstance(given, str) and re.fullmatch(r"\s*[0-9]{1,9}\s*", given):
        given = int(given)
    if isinstance(given, str):
        spans = [re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part) for part in given.replace(",", " ").split()]
        ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0) for span in spans]
    elif type(given) is int or isinstance(given, range):
        ranges = [range(given) if isinstance(given, int) else given]
    else:
        return given
    if not all(ranges) or sum(map(len, ranges)) > MAX_RUNS:
        raise ValueError(f"give a count from 1 to {MAX_RUNS:,}, or seeds as in 0,2 or 3-5")
    return [seed for span in ranges for seed in span]


Values = Annotated[
    list[Any], BeforeValidator(lambda v: v if isinstance(v, list | tuple | range) else [v]), Field(min_length=1)
]
Word = Annotated[str, BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid")

    params: dict[str, Any] = {}
    grid: dict[str, Values] = {}


class Variant(_Table):
    method: Any


class Block(_Table):
    """Methods and variants, times protocols, grid points and seeds."""

    methods: Annotated[list[Any], BeforeValidator(names)] = []
    variants: dict[str, Variant] = {}
    protocols: Annotated[list[Any], BeforeValidator(names)] = []
    seeds: Annotated[
        list[Annotated[StrictInt, Field(ge=0)]],
        BeforeValidator(_seeds),
        AfterValidator(lambda seeds: list(dict.fromkeys(seeds))),
        Field(min_length=1),
    ] = [0]
    budget: Word = "quick"
    backbone: str | None = None
    weights: Path | None = None
    frozen: bool = False
    split: Word = "test"
    tuned: bool = False
    trials: int | None = None
    space: dict[str, Any] = {}
    prune: bool = False

    @classmethod
    def checked(cls, fields: Mapping[str, Any], where: str) -> Self:
        for name in fields:
            if name not in cls.model_fields:
                raise unknown(f"key in {where}:", name, [*cls.model_fields, "runs", "slurm"])
        try:
            block = cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(f"bad {'.'.join(map(str, first['loc']))} in {where}: {first['msg']}") from error
        if not (block.methods or block.variants) or not block.protocols:
            raise UserError(f"{where} needs methods and protocols; give --method and --protocol, or a sweep file")
        if block.trials is None and (block.space or block.prune):
            raise UserError(f"space and prune in {where} are for tuning; add trials, or leave them out")
        return block


def read_blocks(file: PathLike | None, given: Mapping[str, Any]) -> tuple[list[Block], dict[str, Any]]:
    """The blocks and the file's Slurm options. What is `given` overrides each [[runs]], and that the file's top."""
    top = _normalised(read_toml(Path(file).expanduser(), "sweep file"), file) if file else {}
    slurm, runs = top.pop("slurm", {}), top.pop("runs", [{}])
    runs = runs if isinstance(runs, list) else [runs]
    if not runs or not all(isinstance(table, dict) for table in (slurm, *runs)):
        raise UserError(f"runs and slurm in {file} must be tables; write [[runs]] and [slurm]")
    blocks = []
    for own in runs:
        fields: dict[str, Any] = {}
        for layer in (top, _normalised(own, file), given):
            for name, value in layer.items():
                merges = name in MERGED and isinstance(value, Mapping) and isinstance(fields.get(name), Mapping)
                fields[name] = {**fields[name], **value} if merges else value
        blocks.append(Block.checked(fields, str(file or "the sweep")))
    return blocks, slurm


def _normalised(table: Mapping[str, Any], file: PathLike | None) -> dict[str, Any]:
    """With the files that it names found from its own folder."""
    found = normal_keys(table, SYNONYMS, file)

    def located(name: object, anyway: bool = False) -> object:
        is_file = isinstance(name, str) and (anyway or FILE_NAME.search(name))
        return str(Path(file or "").expanduser().parent / Path(str(name)).expanduser()) if is_file else name

    found |= {key: list(map(located, names(found[key]))) for key in ("methods", "protocols") if key in found}
    found |= {"weights": located(found["weights"], anyway=True)} if "weights" in found else {}
    for variant in variants.values() if isinstance(variants := found.get("variants"), dict) else ():
        if isinstance(variant, dict) and "method" in variant:
            variant["method"] = located(variant["method"])
    return found

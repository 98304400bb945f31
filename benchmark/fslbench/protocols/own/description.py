"""The keys of a protocol file."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fslbench.errors import UserError, unknown
from fslbench.text import normal_keys, read_toml

SYNONYMS = {
    **dict.fromkeys(["folder", "root", "image_folder"], "images"),
    **dict.fromkeys(["csv", "table"], "labels"),
    **dict.fromkeys(["val", "valid"], "validation"),
    "seed": "split_seed",
    "group": "group_column",
    "image_size": "size",
}
FAMILIES = {"noisy": "noisy-labels", "noisylabels": "noisy-labels", "noisylabel": "noisy-labels"}
FAMILY_KEYS = {
    "noisy-labels": {"noise", "clean_test"},
    "multiclass": {"shots", "clean_test"},
    "episodic": {"noise", "support_noise", "ways", "shots", "queries", "clean_test"},
}


def _share(given: object) -> object:
    """0.2, 20 and "20%" are the same."""
    if isinstance(given, str) and given.strip().endswith("%"):
        return float(given.strip()[:-1]) / 100
    return given / 100 if isinstance(given, int | float) and given >= 1 else given


def _word(given: object) -> object:
    return re.sub(r"[\s_-]", "", given.lower()) if isinstance(given, str) else given


def family_name(given: object) -> object:
    return FAMILIES.get(str(_word(given)), _word(given))


Share = Annotated[float, BeforeValidator(_share), Field(gt=0, lt=1)]
Word = Annotated[str, BeforeValidator(_word)]
Place = Annotated[Path, BeforeValidator(lambda path: path.replace("\\", "/") if isinstance(path, str) else path)]
Level = Annotated[float, Field(ge=0, le=1)]
Spread = Annotated[float, Field(gt=0, le=1)]


class Description(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    name: Annotated[str, Field(min_length=1, max_length=60)]
    family: Annotated[Literal["noisy-labels", "multiclass", "episodic"], BeforeValidator(family_name)] = "noisy-labels"
    images: Place | None = None
    labels: Place | None = None
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    match_case: bool | None = None
    validation: Share | None = None
    test: Share = 0.2
    split_seed: int = 0
    duplicates: Annotated[Literal["similar", "identical"], BeforeValidator(_word)] = "similar"
    clean_test: bool = False
    noise: Word = ""
    support_noise: Word = ""
    ways: int = Field(5, ge=2)
    shots: int = Field(1, ge=1)
    queries: int = Field(15, ge=1)
    size: int | None = Field(None, ge=4, le=1024)
    mirror: bool = True
    mean: tuple[Level, Level, Level] = (0.485, 0.456, 0.406)  # ImageNet's
    std: tuple[Spread, Spread, Spread] = (0.229, 0.224, 0.225)

    @classmethod
    def read(cls, path: Path) -> Self:
        """With paths made absolute from the file's folder."""
        fields: dict[str, Any] = {"name": path.stem[:60]} | normal_keys(read_toml(path, "protocol"), SYNONYMS, path)
        for name, value in fields.items():
            if isinstance(value, dict):
                raise UserError(f"{path} has the heading [{name}]; leave it out, as all keys stand at the top")
            if name not in cls.model_fields:
                raise unknown(f"key in {path}:", name, cls.model_fields)
            if isinstance(value, str) and re.search(r"[\0-\x1f]", value):
                raise UserError(f"{name} in {path} holds the escape in {value!r}; write paths with / and not \\")
        try:
            read = cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(f"bad {first['loc'][0]} = {first['input']!r} in {path}: {first['msg']}") from error
        read._check(path)
        places = {name: getattr(read, name) for name in ("images", "labels")}
        home = path.absolute().parent
        return read.model_copy(update={name: (home / p.expanduser()).resolve() for name, p in places.items() if p})

    def _check(self, path: Path) -> None:
        if not (self.images or self.labels):
            raise UserError(f'{path} names no data; write images = "FOLDER", or labels = "TABLE.csv"')
        if self.columns and not self.labels:
            raise UserError(f'{min(self.columns)}_column in {path} needs a table; add labels = "TABLE.csv"')
        if self.test + self.validation_share >= 1:
            raise UserError(f"test and validation in {path} leave nothing for training; lower them")
        for key in sorted(self.model_fields_set - FAMILY_KEYS[self.family]):
            if families := [family for family, keys in FAMILY_KEYS.items() if key in keys]:
                raise UserError(
                    f'{key} in {path} is not for {self.family}; remove it, or set family = "{families[-1]}"'
                )

    @property
    def columns(self) -> dict[str, str]:
        given = {role: getattr(self, f"{role}_column") for role in ("path", "label", "split", "group")}
        return {role: heading for role, heading in given.items() if heading is not None}

    @property
    def validation_share(self) -> float:
        return self.validation or (0.1 if self.family == "noisy-labels" else 0.16)

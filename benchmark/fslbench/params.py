"""Typed parameters, and the ranges that tuning searches."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from fslbench.errors import UserError, unknown


class Params(BaseModel):
    """A method's parameters. A field's docstring is what `fslbench show` prints for it."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True, use_attribute_docstrings=True
    )

    @classmethod
    def checked(cls, values: Mapping[str, object]) -> Self:
        """Validate `values`, which may be the strings of a command line."""
        for name in values:
            if name not in cls.model_fields:
                raise unknown("parameter", name, cls.model_fields)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            given = first["loc"] and first["type"] != "missing"
            subject = f"{first['loc'][0]}={first['input']!r}" if given else ".".join(map(str, first["loc"]))
            raise UserError(f"bad parameter {subject or 'combination'}: {first['msg']}") from error


@dataclass(frozen=True)
class Range:
    """A search interval, ends included. An `int` parameter gets whole numbers."""

    low: float
    high: float
    log: bool = False

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + (", log" if self.log else "")


Space = Mapping[str, Range | list[str | int | float | bool | None]]
"""What to search for each parameter: an interval, or a list of choices."""

"""All leaderboards as one web page that loads nothing else."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from jinja2 import Environment, PackageLoader, StrictUndefined

from fslbench.reporting.boards.ranking import LEGEND, Board, Table, header
from fslbench.reporting.published import HEADER, TITLE
from fslbench.text import printable

TICKS = 6


@dataclass(frozen=True)
class Axis:
    """Round ticks that span some values, laid between two coordinates."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def spanning(cls, values: Sequence[float], start: float, end: float) -> Self:
        least = max(max(values) - min(values), 0.01) / TICKS
        unit = 10 ** math.floor(math.log10(least))
        step = next(unit * size for size in (1, 2, 5, 10) if unit * size >= least)
        first = math.floor(min(values) / step)
        return cls([step * n for n in range(first, max(first + 1, math.ceil(max(values) / step)) + 1)], start, end)

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + min(1, max(0, share)) * (self.end - self.start), 1)


def _axes(table: Table) -> tuple[Axis, Axis]:
    rows = [row for row in table.rows if row.finished]
    seconds, means = [row.seconds or 0 for row in rows], [row.estimates[table.metrics[0]][0] for row in rows]
    return Axis.spanning([0, *seconds], 60, 700), Axis.spanning(means, 270, 20)


def site(boards: Sequence[Board]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template("site.html").render(
        boards=boards, legend=LEGEND, header=header, axes=_axes, published_title=TITLE, published_header=HEADER
    )

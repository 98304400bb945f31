"""Figures that papers report, each with its source."""

import csv
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from fslbench.reporting.commands import command

TITLE = "Published, at full scale"
HEADER = ("method", "backbone", "metric", "value", "source")


@dataclass(frozen=True)
class Published:
    method: str
    settings: str
    """Where it differs from the method's `paper` preset, as KEY=VALUE words."""
    protocol: str
    backbone: str
    metric: str
    value: str
    """As printed, with the source's own digits."""
    spread: str
    """A standard error, or, after a ±, whatever the source printed there."""
    source: str

    @property
    def label(self) -> str:
        return self.method + (f" ({', '.join(self.settings.split())})" if self.settings else "")

    @property
    def figure(self) -> str:
        return self.value + (f" ({self.spread})" if self.spread else "")

    @property
    def cells(self) -> list[str]:
        """As `HEADER` names them."""
        return [self.label, self.backbone, self.metric, self.figure, self.source]

    @property
    def command(self) -> str:
        """The run that attempts it."""
        params = dict(setting.split("=") for setting in self.settings.split())
        return command("run", self.method, self.protocol, params, budget="paper", backbone=self.backbone)


@cache
def published_figures() -> list[Published]:
    lines = files(__package__).joinpath("published.csv").read_text(encoding="utf-8").splitlines()
    return [Published(**row) for row in csv.DictReader(lines)]


def published(protocol: str, method: str | None = None) -> list[Published]:
    """Return the figures for `protocol`. The papers train on every image, so they also stand beside its -full form."""
    protocol = protocol.removesuffix("-full")
    return [row for row in published_figures() if row.protocol == protocol and method in (None, row.method)]

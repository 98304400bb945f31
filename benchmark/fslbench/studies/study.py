"""A study: what was searched, and each trial's result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState
from pydantic import AwareDatetime, JsonValue

from fslbench.files import safe_name
from fslbench.params import Range, Space
from fslbench.records import FILE_NAME, Frozen, Identity, Record
from fslbench.streams import digest

FORMAT = 1
ATTRIBUTE = "fslbench"
STATES = {"ok": TrialState.COMPLETE, "failed": TrialState.FAIL, "pruned": TrialState.PRUNED}


class Design(Identity):
    """The identity of the first trial, which is the preset, and what is searched from there."""

    format: int = FORMAT
    code_hash: str
    metric: str
    fixed: list[str]
    """The parameters that the user set."""
    space: Space
    whole: list[str]
    """The ranges that take whole numbers."""

    @property
    def name(self) -> str:
        key = digest(self.model_dump(mode="json", exclude={"format"}))
        return "-".join(map(safe_name, (self.method, self.protocol, self.budget, key[:8])))

    def distributions(self) -> dict[str, BaseDistribution]:
        def distribution(name: str, searched: Range | list[Any]) -> BaseDistribution:
            if not isinstance(searched, Range):
                return CategoricalDistribution(searched)
            if name in self.whole:
                return IntDistribution(int(searched.low), int(searched.high), log=searched.log)
            return FloatDistribution(searched.low, searched.high, log=searched.log)

        return {name: distribution(name, searched) for name, searched in self.space.items()}


class Trial(Frozen):
    number: int
    """Counted from 0, as Optuna does."""
    params: dict[str, JsonValue]
    """The searched ones."""
    status: Literal["ok", "failed", "pruned"]
    value: float | None = None
    curve: list[float | None] = []
    """The validation score by epoch."""
    run: str | None = None
    """The folder of its record, below the results folder."""
    error: str | None = None
    finished: AwareDatetime

    def for_optuna(self, design: Design) -> FrozenTrial:
        """Optuna takes no value from outside the space, where the preset may lie."""
        inside = {name: v for name, v in self.params.items() if _holds(design.space[name], v)}
        return optuna.create_trial(
            state=STATES[self.status],
            value=self.value,
            params=inside,
            distributions={name: d for name, d in design.distributions().items() if name in inside},
            intermediate_values={epoch: score for epoch, score in enumerate(self.curve, 1) if score is not None},
            user_attrs={ATTRIBUTE: self.model_dump(mode="json", exclude={"curve"})},
        )


def _holds(searched: Range | list[Any], value: Any) -> bool:
    if isinstance(searched, Range):
        return isinstance(value, int | float) and searched.low <= value <= searched.high
    return value in searched


@dataclass(frozen=True)
class Study:
    name: str
    design: Design
    history: list[Trial]
    """In order. The first is the preset."""
    results_dir: Path

    @property
    def trials(self) -> int:
        return len(self.history)

    @property
    def searched(self) -> list[str]:
        return list(self.design.space)

    @property
    def winner(self) -> Trial | None:
        """The earliest of the best trials; None if none succeeded."""
        return max(
            (trial for trial in self.history if trial.value is not None), key=lambda t: t.value or 0, default=None
        )

    @property
    def params(self) -> dict[str, JsonValue] | None:
        """All the winner's parameters, searched or not."""
        return self.design.params | self.winner.params if self.winner else None

    @property
    def value(self) -> float | None:
        return self.winner.value if self.winner else None

    @property
    def updated(self) -> datetime:
        return self.history[-1].finished if self.history else datetime.min.replace(tzinfo=UTC)

    @cached_property
    def _records(self) -> dict[int, Record]:
        return {t.number: Record.read(self.results_dir / t.run / FILE_NAME) for t in self.history if t.run}

    @property
    def records(self) -> list[Record]:
        """The trials' records. A pruned trial has none."""
        return list(self._records.values())

    @property
    def best(self) -> Record | None:
        return self._records[self.winner.number] if self.winner else None

    def in_memory(self, trials: int | None = None) -> optuna.Study:
        """Its first trials, for Optuna to propose from or to analyse."""
        with quiet():
            study = optuna.create_study(direction="maximize")
        study.add_trials(trial.for_optuna(self.design) for trial in self.history[:trials])
        return study


@contextmanager
def quiet() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)

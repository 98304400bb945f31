"""Parameter search on validation data."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from statistics import median
from typing import Any

import optuna
from pydantic import JsonValue

from fslbench.errors import UserError
from fslbench.experiments.dispatch import Dispatcher, Placed
from fslbench.experiments.executors.choice import choose_executor
from fslbench.experiments.executors.outcome import Outcome
from fslbench.experiments.lookup import MethodLike, ProtocolLike
from fslbench.experiments.request import Request
from fslbench.experiments.space import SpaceLike, search_space
from fslbench.files import PathLike, ensure_writable
from fslbench.protocols.base import VALIDATION
from fslbench.reporting.commands import settings
from fslbench.streams import derive_seed
from fslbench.studies.storage import Storage
from fslbench.studies.study import Design, Study, Trial

log = logging.getLogger(__name__)
RANDOM_TRIALS = 4  # before TPE takes over, or any is pruned; Optuna's ten would be the whole of a small study
WARM_UP = 1 / 3  # the share of the epochs in which no trial is pruned
MAX_TRIALS = 2000


def tune(
    method: MethodLike,
    protocol: ProtocolLike,
    *,
    trials: int,
    space: SpaceLike | None = None,
    prune: bool = False,
    storage: PathLike | None = None,
    executor: str = "local",
    workers: int | None = None,
    threads: int | None = None,
    slurm: Mapping[str, object] | None = None,
    progress: bool = True,
    **options: Any,
) -> Study:
    """Search the method's space, as `space` changes it, less what `params` fixes. `options` are those of `run`.

    Each trial is a recorded run on the validation split, and `workers` of them train at once. The same call resumes a
    study, and a larger `trials` extends it.
    """
    request = Request.make(method, protocol, split="validation", **options)
    kept = Storage(storage, request.results_dir)
    with choose_executor(executor, workers, threads, slurm, request, progress, isolated=False) as chosen:
        dispatcher = Dispatcher(chosen)
        tuner = Tuner(request, space or {}, trials, prune, kept, dispatcher, at_once=workers or 1)
        drive([tuner], dispatcher)
    log.info("the study is kept in %s", kept.place(tuner.study.name))
    return tuner.study


class Tuner:
    """Proposes trials in rounds. A proposal depends only on its number and on the rounds before its own."""

    def __init__(
        self,
        request: Request,
        changes: SpaceLike,
        trials: int,
        prune: bool,
        storage: Storage,
        dispatcher: Dispatcher,
        at_once: int = 1,
    ) -> None:
        if not 1 <= trials <= MAX_TRIALS:
            raise UserError(f"the number of trials must be at least 1 and at most {MAX_TRIALS:,}, not {trials}")
        run = dispatcher.checked(request)
        fields = request.method.Params.model_fields
        if not (space := search_space(run, changes)):
            fix = "name a parameter with --space, or fix fewer" if fields else "it has no parameters, so just run it"
            raise UserError(f"{request.method.name} has nothing left to tune; {fix}")
        self.design = Design(
            **dict(dispatcher.place(request).identity),
            code_hash=run.code_hash,
            metric=run.protocol.headline,
            fixed=sorted(request.params),
            space=space,
            whole=[name for name in space if fields[name].annotation in (int, int | None)],
        )
        self.request, self.wanted, self._prune, self._at_once = request, trials, prune, at_once
        self._storage, self._dispatcher = storage, dispatcher
        self._over: dict[int, Trial] = {}
        self._asked: dict[int, dict[str, JsonValue]] = {}
        self.study = storage.load(self.design.name) or Study(self.design.name, self.design, [], request.results_dir)
        for study in () if self.study.trials else storage.studies(self.design.method):
            if study.trials and study.design.model_copy(update={"code_hash": run.code_hash}) == self.design:
                log.info("not continuing the study %s, whose %d trials ran other code", study.name, study.trials)

    def ask(self) -> dict[int, Placed]:
        """The runs that complete this round, by their trials' numbers."""
        ensure_writable(self.request.results_dir, "--results-dir")
        self.study = self._storage.add(self.design, self._over)
        known = self.study.trials - self.study.trials % self._at_once
        runs = {}
        for number in range(self.study.trials, min(known + self._at_once, self.wanted)):
            self._asked[number] = params = self._proposal(number, known)
            try:
                placed = self._dispatcher.place(replace(self.request, params={**self.request.params, **params}))
                runs[number] = replace(placed, floors=self._floors(known))
            except UserError as error:  # values that the method takes only apart
                self.tell(number, Outcome(status="failed", error=str(error)))
        return runs

    def tell(self, number: int, outcome: Outcome) -> None:
        if outcome.status in ("refused", "cancelled"):
            raise UserError(outcome.error or f"trial {number + 1} was cancelled; repeat the command to resume")
        record = outcome.record
        self._over[number] = trial = Trial(
            number=number,
            params=self._asked.pop(number),
            status="ok" if outcome.status == "ok" else "pruned" if outcome.status == "pruned" else "failed",
            value=record.metrics.get(record.headline) if record else None,
            curve=record.curves.get(VALIDATION, []) if record else outcome.curve,
            run=outcome.folder,
            error=outcome.error,
            finished=datetime.now(UTC),
        )
        self.study = self._storage.add(self.design, self._over)
        result = trial.status if trial.value is None else f"{trial.value:.2f}"
        log.info(
            "%s, trial %d of %d: %s with %s%s",
            *(self.design.method, number + 1, self.wanted, result, " ".join(settings(trial.params))),
            f" ({trial.error})" if trial.error else "",
        )

    def _proposal(self, number: int, known: int) -> dict[str, JsonValue]:
        if not number:
            return {name: self.design.params.get(name) for name in self.design.space}
        study = self.study.in_memory(known)
        # A sampler that is seeded once would propose its first trials again after a resume.
        seed = derive_seed(self.design.seed, "trial", number) % 2**32
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        return study.ask(self.design.distributions()).params

    def _floors(self, known: int) -> tuple[float | None, ...]:
        curves = [trial.curve for trial in self.study.history[:known] if trial.status == "ok"]
        return median_floors(curves) if self._prune and len(curves) >= RANDOM_TRIALS else ()


def median_floors(curves: Sequence[Sequence[float | None]]) -> tuple[float | None, ...]:
    """The curves' median at each epoch that all of them reach, but for the warm-up and the last."""
    epochs = min(map(len, curves))
    scores = ([score for curve in curves if (score := curve[epoch]) is not None] for epoch in range(epochs - 1))
    return tuple(median(at) if at and epoch >= WARM_UP * epochs else None for epoch, at in enumerate(scores))


def drive(tuners: Sequence[Tuner], dispatcher: Dispatcher) -> None:
    """Finish the studies side by side, a round of each at a time."""
    while unfinished := [tuner for tuner in tuners if tuner.study.trials < tuner.wanted]:
        asked = [(tuner, number, placed) for tuner in unfinished for number, placed in tuner.ask().items()]
        for position, outcome in dispatcher.run([placed for _, _, placed in asked]):
            tuner, number, _ = asked[position]
            tuner.tell(number, outcome)

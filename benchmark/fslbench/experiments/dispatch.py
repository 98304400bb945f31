"""Finds out which runs are due, and has an executor carry them out after the stages that they share."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fslbench.errors import UserError
from fslbench.experiments.execute import CHECKPOINT, finished, publish
from fslbench.experiments.executors.base import Executor, Job
from fslbench.experiments.executors.outcome import Outcome
from fslbench.experiments.history import History
from fslbench.experiments.request import Request, Run
from fslbench.experiments.runner import stage_key
from fslbench.experiments.survey import Survey, Surveyor
from fslbench.records import FILE_NAME, Identity, Record
from fslbench.streams import digest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Placed:
    """A run whose data is known, and so where it is recorded."""

    run: Run
    survey: Survey
    identity: Identity
    folders: list[Path]
    """More than one where only the compute node will know the device or precision."""
    floors: tuple[float | None, ...] = ()

    @cached_property
    def key(self) -> str:
        return digest(self.folders[0].name, self.floors)

    def finished(self, relabel: bool = True) -> Outcome | None:
        for folder in self.folders:
            if record := finished(folder, self.run.request, relabel):
                return Outcome.of(record, folder, self.run.request.results_dir)
        return None

    def accept_outdated(self, history: History) -> Placed:
        """Return the run located at its record from other code, devices or precisions, if it has no current one."""
        other = None if self.finished(relabel=False) else history.find_other_record(self.folders[0])
        return replace(self, folders=[other[0]]) if other else self

    def why_due(self, history: History) -> str:
        if self.run.request.forced_at:
            return "it is forced"
        for folder in self.folders:
            if (folder / FILE_NAME).exists():
                try:
                    return f"it failed: {Record.read(folder / FILE_NAME).error}"
                except UserError:
                    return "its record is damaged"
            if (folder / CHECKPOINT).exists():
                return "it was stopped, and resumes from its checkpoint"
        if not (other := history.find_other_record(self.folders[0])):
            return "it has no record"
        if (record := other[1]).code_hash == self.run.code_hash:
            return f"its record is from {record.environment.precision} on {record.environment.device}"
        return "the code has changed since its record"


class Dispatcher:
    def __init__(self, executor: Executor) -> None:
        self.executor, self.surveyor = executor, Surveyor(executor.memory)

    def checked(self, request: Request) -> Run:
        return request.checked(self.executor.runtimes[0])

    def place(self, request: Request) -> Placed:
        """The first call for a protocol fetches and checks its data."""
        run = self.checked(request)
        survey = self.surveyor(run.protocol, run.setting)
        identity = run.identity(survey.data)
        return Placed(run, survey, identity, [run.folder(identity, runtime) for runtime in self.executor.runtimes])

    def run(self, runs: Sequence[Placed], wait: bool = True) -> Iterator[tuple[int, Outcome]]:
        """Each run's position and outcome: first those that are finished, and then the others as they end."""
        positions = defaultdict(list)
        for position, placed in enumerate(runs):
            if outcome := placed.finished():
                yield position, outcome.model_copy(update={"reused": True})
            else:
                positions[placed.key].append(position)
        due = [runs[first] for first, *_ in positions.values()]
        for backbone in {placed.run.setting.backbone for placed in due}:
            backbone.prepare()
        for job, outcome in self.executor.run(jobs_for(due), wait) if due else ():
            if job.stages is not None and outcome.status != "queued":  # if it failed, its runs try for themselves
                log.info("%s: %s", job.label, outcome.error or outcome.status)
            for position in positions.get(job.key, ()):
                placed = runs[position]
                yield (
                    position,
                    placed.finished() or (_killed(placed, outcome) if outcome.status == "killed" else outcome),
                )


def _killed(placed: Placed, outcome: Outcome) -> Outcome:
    """Write the record that the run could not, so that no mean silently leaves it out."""
    run, folder = placed.run, placed.folders[0]
    with suppress(UserError):
        record = publish(run.record(placed.identity, outcome.error, {}, seconds=0), folder, run.request)
        return Outcome.of(record, folder, run.request.results_dir)
    return Outcome(status="failed", error=outcome.error)


def jobs_for(due: Sequence[Placed]) -> list[Job]:
    """A job for each stage that several of the runs need, and then one for each run."""
    needs = [_stages(placed) for placed in due]
    users = Counter(key for stages in needs for key in stages)
    shared: dict[str, Job] = {}
    runs = []
    for placed, stages in zip(due, needs, strict=True):
        request = placed.run.request
        for key, job in stages.items():
            if users[key] > 1 and key not in shared:
                shared[key] = job.waiting_for(shared)
        runs.append(Job(placed.key, placed.run.label, request, tuple(stages), floors=placed.floors).waiting_for(shared))
    return [*shared.values(), *runs]


def _stages(placed: Placed) -> dict[str, Job]:
    """What the run caches, with each stage after those that it builds on."""
    run, data, setting = placed.run, placed.survey.training_data, placed.run.setting
    where = f"for {run.protocol.name}, seed {setting.seed}"
    jobs = {}
    if placed.survey.trains_helpers:
        key = digest("helpers", data, setting.budget, setting.backbone.name, setting.seed)
        jobs[key] = Job(key, f"the protocol's own training {where}", run.request, stages=())
    helpers, plans = tuple(jobs), list(run.plan.walk())
    for position in reversed(range(0 if placed.survey.shares_training else 1, len(plans))):
        key, *earlier = (stage_key(plan, run.protocol, setting, data) for plan in plans[position].walk())
        label = f"the stage {plans[position].method.name} {where}"
        jobs[key] = Job(key, label, run.request, (*helpers, *earlier), stages=(position,))
    return jobs

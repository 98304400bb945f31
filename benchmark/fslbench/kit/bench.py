"""Small runs of one method, which leave nothing behind."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from fslbench.errors import UserError
from fslbench.experiments.checkpoint import Checkpoint
from fslbench.experiments.plan import Plan
from fslbench.experiments.runner import Runner
from fslbench.files import data_folder
from fslbench.kit.static_check import StaticStepChecker
from fslbench.method import Method
from fslbench.protocols.base import Examiner, Protocol, Scores, Setting, Supervisor, Trained
from fslbench.protocols.episodic.examiner import EpisodicExaminer
from fslbench.protocols.multiclass.examiner import MulticlassExaminer
from fslbench.protocols.multiclass.extractor import Extractor
from fslbench.protocols.noisy_labels.protocol import NoisyLabelProtocol
from fslbench.registry import installed
from fslbench.static_steps import StepExecutor, declares_static_steps
from fslbench.streams import fingerprint
from fslbench.training import state
from fslbench.training.adapted import adapted
from fslbench.training.backbones import Backbone
from fslbench.training.runtime import Runtime

BUDGET = "quick"
# Epochs get shorter and not fewer, so that a method still passes through all its phases.
SHORTER = {
    "noisy-labels": {"batch_size": 64},
    "multiclass": {"episodes": 5},
    "episodic": {"episodes": 4, "queries": 5, "epoch_images": 300},
}
TRAINING_IMAGES = 400


class Pixels(Backbone):
    """Stands in for a pretrained backbone."""

    name, pretrained = "pixels", True

    def __init__(self, channels: int, size: int) -> None:
        super().__init__(channels, size)
        self.width = channels * size * size

    def forward(self, images: Tensor) -> Tensor:
        return images.flatten(1)


@dataclass
class Result:
    scores: Scores = field(default_factory=Scores)
    curves: dict[str, list[float | None]] = field(default_factory=dict)
    weights: list[str] = field(default_factory=list)
    """A fingerprint of the method's parameters after each epoch, if it has any."""
    step_checkers: list[StaticStepChecker] = field(default_factory=list)
    """One for each stage of the method whose static steps were checked."""

    def first_difference(self, other: Result) -> str | None:
        for epoch, (ours, theirs) in enumerate(zip(self.weights, other.weights, strict=False), start=1):
            if ours != theirs:
                return f"the weights differ after epoch {epoch}"
        if self.curves != other.curves:
            return "the curves differ"
        same = self.scores.metrics == other.scores.metrics and self.scores.outcomes == other.scores.outcomes
        return None if same else "the scores differ"


class _Stopped(Exception):
    pass


@dataclass
class _Apart(Runner):
    """Keeps the method's stages out of the cache, where a second run would find them."""

    scratch: Path = Path()
    step_checkers: list[StaticStepChecker] | None = None
    """If a list, static steps are checked, and it receives their checkers."""

    def create_executor(self, plan: Plan, method: Method[Any]) -> StepExecutor | None:
        if self.step_checkers is None or plan.method is Extractor or not declares_static_steps(plan.method):
            return None
        self.step_checkers.append(StaticStepChecker(self.setting.runtime, method))
        return self.step_checkers[-1]

    def stage_path(self, plan: Plan, supervisor: Supervisor) -> Path:
        path = super().stage_path(plan, supervisor)
        return path if plan.method is Extractor else self.scratch / path.name


@dataclass(frozen=True)
class Bench:
    method: type[Method[Any]]
    params: Mapping[str, object]
    """The author's own."""
    shortened: bool = True

    def run(
        self,
        name: str,
        *,
        params: Mapping[str, object] | None = None,
        images: int = TRAINING_IMAGES,
        only_declared: bool = False,
        resuming: bool = False,
        checks_steps: bool = False,
        probe: Callable[[Any, Any], None] | None = None,
    ) -> Result:
        """With `only_declared`, the run lacks all that is not among the method's needs. With `resuming`, it stops after
        each epoch. `checks_steps` tests static steps. `probe` is given the examiner and the trained method.
        """
        protocol = installed().protocol(name)
        backbone = installed().backbone(protocol.budgets[BUDGET].backbone)
        if isinstance(protocol, NoisyLabelProtocol):
            protocol.scales = {BUDGET: replace(protocol.scales[BUDGET], training_images=images)}
        if only_declared:
            needs = self.needs(name)
            protocol.offers &= set(needs)
            backbone = backbone if "pixels" in needs else adapted(Pixels, None, None, True)
        protocol = protocol.on(backbone)
        plan, result = self._plan(protocol, params or {}), Result()
        setting = Setting(BUDGET, backbone, 0, "validation", Runtime.choose("cpu", compile="off"), data_folder())
        examiner = _watched(_small(protocol.examiner(setting)), result, probe)
        with tempfile.TemporaryDirectory() as scratch:
            while True:
                watch = _stopper() if resuming else lambda checkpoint: None
                runner = _Apart(protocol, setting, examiner, False, watch, scratch=Path(scratch))
                runner.step_checkers = result.step_checkers if checks_steps else None
                with suppress(_Stopped):
                    result.scores = runner.run(plan, Path(scratch, "checkpoint.pt"))
                    result.curves = runner.checkpoint.curves
                    return result

    def needs(self, name: str) -> tuple[str, ...]:
        return self.method.needs_for(self._plan(installed().protocol(name), {}).params)

    def _plan(self, protocol: Protocol, params: Mapping[str, object]) -> Plan:
        def known(values: Mapping[str, object]) -> dict[str, object]:
            return {name: value for name, value in values.items() if name in self.method.Params.model_fields}

        def plan(shorter: Mapping[str, object]) -> Plan:
            return Plan.make(self.method, protocol, BUDGET, {**known(shorter), **self.params, **known(params)})

        if self.shortened:
            with suppress(UserError):  # the method's own limits may rule those values out
                return plan({**SHORTER[self.method.family], **self.method.presets.get("check", {})})
        return plan({})


def _stopper() -> Callable[[Checkpoint], None]:
    """The runner's first call comes before any epoch, and it always saves the first that it trains."""
    calls = []

    def watch(checkpoint: Checkpoint) -> None:
        calls.append(checkpoint.epochs_done)
        if len(calls) > 1:
            raise _Stopped

    return watch


def _small(examiner: Examiner) -> Examiner:
    if isinstance(examiner, EpisodicExaminer):
        examiner.episodes, examiner.monitored_episodes = 40, {False: 20, True: 2}
    if isinstance(examiner, MulticlassExaminer):
        examiner.rates, examiner.monitor_trials = [1e-3], 1
        examiner.recipe = replace(examiner.recipe, extractor={**examiner.recipe.extractor, "epochs": 3})
    return examiner


def _watched(examiner: Any, result: Result, probe: Callable[[Any, Any], None] | None) -> Examiner:
    monitor, score, prepare = examiner.monitor, examiner.score, examiner.prepare

    def monitored(method: Any, final_stage: bool) -> dict[str, float]:
        weights = [w for module in state.modules(vars(method)) for w in module.parameters()]
        if final_stage and weights:
            result.weights.append(fingerprint(*(weight.detach().float().numpy() for weight in weights)))
        return monitor(method, final_stage)

    def scored(trained: Trained) -> Scores:
        if probe:
            probe(examiner, trained.method)
        return score(trained)

    def prepared(trainer: Any) -> None:
        prepare(trainer)
        examiner.prepare = lambda trainer: None  # a resumed run would repeat it on a new examiner

    examiner.monitor, examiner.score, examiner.prepare = monitored, scored, prepared
    return examiner

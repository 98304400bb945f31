"""The one training loop. It owns epochs, random state, checkpoints, selection, curves and progress."""

import copy
import logging
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from fslbench.errors import Diverged
from fslbench.experiments.checkpoint import Checkpoint
from fslbench.experiments.plan import Plan
from fslbench.experiments.provenance import code_hash, execution_key
from fslbench.files import cache_folder, claim, ensure_writable
from fslbench.method import Method
from fslbench.params import Params
from fslbench.protocols.base import VALIDATION, Examiner, Protocol, Scores, Setting, Supervisor, Trained, Trainer
from fslbench.static_steps import StepExecutor, declares_static_steps, use_executor
from fslbench.streams import digest
from fslbench.training import state
from fslbench.training.adapted import layers, supports_replay
from fslbench.training.network import mode
from fslbench.training.replay import CudaGraphExecutor
from fslbench.training.runtime import seed_everything

log = logging.getLogger(__name__)
SAVE_SHARE = 0.02  # checkpoints are spaced so as to take at most this share of the time


def classes_used(plan: Plan, protocol: Protocol, setting: Setting) -> list[type]:
    return [*(stage.method for stage in plan.walk()), type(protocol), protocol.dataset, *layers(setting.backbone)]


def stage_key(plan: Plan, protocol: Protocol, setting: Setting, training_data: str) -> str:
    code, runtime = code_hash(classes_used(plan, protocol, setting)), setting.runtime
    return digest(
        [plan.method.name, plan.method.version, plan.values],
        [protocol.version, setting.budget, setting.backbone.name, training_data, setting.seed],
        execution_key(code, runtime.device.type, runtime.precision),
    )


@dataclass
class Runner:
    protocol: Protocol
    setting: Setting
    examiner: Examiner
    progress: bool
    watch: Callable[[Checkpoint], None] = lambda checkpoint: None
    """Shown the final stage's progress when it starts or resumes, and after each epoch."""
    forced_at: datetime | None = None
    """The method's checkpoints and cached stages from before this time are trained again."""
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    """The final stage's, as far as it got."""
    other_seconds: dict[str, float] = field(default_factory=dict)
    """For scoring, and for each earlier stage, cached or not, however many stages build on it."""

    @property
    def seconds(self) -> float:
        return self.checkpoint.seconds + sum(self.other_seconds.values())

    def run(self, plan: Plan, path: Path) -> Scores:
        """Train, resuming from the checkpoint at `path` if there is one, and score."""
        with self.setting.runtime.active():
            self.examiner.load()
            self.examiner.prepare(_Services(self, plan))
            with ExitStack() as stack:
                if self.examiner.shares_training:
                    path = stack.enter_context(self._claimed_stage(plan, self.examiner))
                checkpoint = self.checkpoint = Checkpoint.load(path, self.setting.runtime.device, self.forced_at)
                self.watch(checkpoint)
                method = self._train(plan, self.examiner, checkpoint, path, final_stage=True)

            def rewind() -> None:
                _restore_for_use(method, checkpoint.best_state)

            began = time.perf_counter()
            seed_everything(self.setting.seed, "score")
            with _evaluating(method), self.setting.runtime.float32():
                scores = self.examiner.score(Trained(method, checkpoint.curves, checkpoint.best_epoch, rewind))
            self.other_seconds["scoring"] = time.perf_counter() - began
            return scores

    def fill_cache(self, plan: Plan, stages: Sequence[Plan]) -> None:
        """Train what the examiner rests on, and those of the plan's stages, ahead of the run."""
        with self.setting.runtime.active():
            self.examiner.load()
            self.examiner.prepare(_Services(self, plan))
            for stage in stages:
                self.earlier_stage(stage, self.examiner)

    def stage_path(self, plan: Plan, supervisor: Supervisor) -> Path:
        ensure_writable(folder := cache_folder() / "stages", "FSLBENCH_CACHE")
        return folder / f"{stage_key(plan, self.protocol, self.setting, supervisor.training_data)}.pt"

    @contextmanager
    def _claimed_stage(self, plan: Plan, supervisor: Supervisor) -> Iterator[Path]:
        path = self.stage_path(plan, supervisor)
        with claim(path.with_suffix(".lock"), f"training {plan.method.name}"):
            yield path

    def earlier_stage(self, plan: Plan, supervisor: Supervisor, is_helper: bool = False) -> Method[Any]:
        with self._claimed_stage(plan, supervisor) as path:
            checkpoint = Checkpoint.load(path, self.setting.runtime.device, None if is_helper else self.forced_at)
            method = self._train(plan, supervisor, checkpoint, path, final_stage=False)
        _restore_for_use(method, checkpoint.best_state if plan.select == "best" else None)
        self.other_seconds[path.stem] = checkpoint.seconds
        return method

    def _train(
        self, plan: Plan, supervisor: Supervisor, checkpoint: Checkpoint, path: Path, final_stage: bool
    ) -> Method[Any]:
        earlier = {name: self.earlier_stage(stage, supervisor) for name, stage in plan.earlier.items()}
        began = time.perf_counter()
        seed_everything(self.setting.seed, "setup")
        method = plan.method(supervisor.task(plan.oracles, plan.epochs), plan.params, earlier)
        method.setup()
        method.drain_log()
        if checkpoint.state is None:
            checkpoint.seconds = time.perf_counter() - began
        else:
            state.restore(method, checkpoint.state)
            if checkpoint.epochs_done < plan.epochs:
                log.info("resuming %s after epoch %d of %d", method.name, checkpoint.epochs_done, plan.epochs)

        next_save = 0.0
        with self._progress_bar(plan, checkpoint.epochs_done) as bar, use_executor(self.create_executor(plan, method)):
            while checkpoint.epochs_done < plan.epochs:
                validation = self._train_epoch(method, supervisor, checkpoint, final_stage)
                if (now := time.perf_counter()) >= next_save or checkpoint.epochs_done == plan.epochs:
                    checkpoint.save(path)
                    next_save = now + (time.perf_counter() - now) / SAVE_SHARE
                bar.set_postfix_str("" if validation is None else f"validation {validation:.1f}", refresh=False)
                bar.update()
                if final_stage:
                    self.watch(checkpoint)
        return method

    def create_executor(self, plan: Plan, method: Method[Any]) -> StepExecutor | None:
        """Return the executor that replays the steps of `method`, or None if they must run eagerly."""
        runtime = self.setting.runtime
        is_static = all(declares_static_steps(stage.method) for stage in plan.walk())
        can_replay = getattr(method.task, "supports_replay", True) and supports_replay(self.setting.backbone)
        return CudaGraphExecutor(runtime) if runtime.replays_steps and is_static and can_replay else None

    def _train_epoch(
        self, method: Method[Any], supervisor: Supervisor, checkpoint: Checkpoint, final_stage: bool
    ) -> float | None:
        began, epoch = time.perf_counter(), checkpoint.epochs_done
        seed_everything(self.setting.seed, "epoch", epoch)
        method.task.begin_epoch(epoch)
        method.train_epoch(epoch)
        logged = method.drain_log()
        if not math.isfinite(logged.get("loss", 0)):
            raise Diverged(f"the loss is not finite in epoch {epoch + 1}; try a lower learning rate")
        with _evaluating(method), self.setting.runtime.suspend_tuning():
            scores = supervisor.monitor(method, final_stage)
        method.drain_log()
        checkpoint.add_epoch({name: v if math.isfinite(v) else None for name, v in (logged | scores).items()})
        checkpoint.state = state.capture(method)
        validation = scores.get(VALIDATION)
        if validation is not None and (checkpoint.best_score is None or validation > checkpoint.best_score):
            checkpoint.best_epoch, checkpoint.best_score = checkpoint.epochs_done, validation
            checkpoint.best_state = copy.deepcopy(checkpoint.state)
        checkpoint.seconds += time.perf_counter() - began
        return validation

    def _progress_bar(self, plan: Plan, done: int) -> tqdm[Any]:
        return tqdm(
            desc=f"{plan.method.name} on {self.protocol.name}",
            total=plan.epochs,
            initial=done,
            disable=not self.progress or done == plan.epochs,
            bar_format="{desc} |{bar}| epoch {n}/{total}, {elapsed} so far, {remaining} left{postfix}",
            smoothing=0,
            mininterval=0.1 if sys.stderr.isatty() else 30,
        )


@dataclass
class _Services(Trainer):
    runner: Runner
    plan: Plan

    def train_helper(self, method: type[Method[Any]], params: Params, supervisor: Supervisor) -> tuple[Any, str]:
        plan = Plan(method, params, {}, {})
        return self.runner.earlier_stage(plan, supervisor, is_helper=True), self.runner.stage_path(
            plan, supervisor
        ).stem

    def rehearse(self, supervisor: Supervisor) -> Any:
        return self.runner.earlier_stage(self.plan, supervisor)


@contextmanager
def _evaluating(method: Method[Any]) -> Iterator[None]:
    with torch.no_grad(), mode(*state.modules(vars(method)), training=False):
        yield


def _restore_for_use(method: Method[Any], saved: dict[str, Any] | None) -> None:
    """Go back to a saved state, if one is given, and leave every module in evaluation mode."""
    if saved is not None:
        state.restore(method, saved)
    for module in state.modules(vars(method)):
        module.eval()

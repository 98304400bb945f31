"""What is asked of one run, and that request once it is checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np

from fslbench.errors import UserError, unknown
from fslbench.experiments.lookup import MethodLike, ProtocolLike, backbone_for, find_method, find_protocol, method_file
from fslbench.experiments.plan import Plan
from fslbench.experiments.provenance import code_hash, environment, execution_key
from fslbench.experiments.runner import classes_used
from fslbench.files import PathLike, data_folder, safe_name
from fslbench.method import Method
from fslbench.observer import Observer
from fslbench.protocols.base import Protocol, Setting
from fslbench.records import Identity, Record, Split, Tuning
from fslbench.registry import installed
from fslbench.reporting.commands import command, names, settings
from fslbench.training.adapted import weights_of
from fslbench.training.backbones import Backbone
from fslbench.training.runtime import Runtime

ObserverLike = str | type[Observer]


@dataclass(frozen=True)
class Request:
    """It can be sent to another process. The fields are `run`'s arguments."""

    method: type[Method[Any]]
    protocol: Protocol
    backbone: type[Backbone]
    budget: str = "quick"
    seed: int = 0
    params: Mapping[str, object] = field(default_factory=dict)
    split: Split = "test"
    device: str = "auto"
    precision: str = "auto"
    compile: str = "auto"
    results_dir: Path = Path("results")
    data_dir: Path = field(default_factory=data_folder)
    observers: tuple[type[Observer], ...] = ()
    variant: str | None = None
    tuning: Tuning | None = None
    forced_at: datetime | None = None
    """With `force`, when it was requested: records, checkpoints and cached stages from before then are not reused."""

    @classmethod
    def make(
        cls,
        method: MethodLike,
        protocol: ProtocolLike,
        *,
        budget: str = "quick",
        backbone: str | None = None,
        weights: PathLike | None = None,
        frozen: bool = False,
        params: Mapping[str, object] | None = None,
        results_dir: PathLike = "results",
        data_dir: PathLike | None = None,
        observers: Sequence[ObserverLike] = (),
        force: bool = False,
        **others: Any,
    ) -> Self:
        found = tuple(dict.fromkeys(installed().observer(o) if isinstance(o, str) else o for o in names(observers)))
        for observer in found:
            observer.check()
        request = cls(
            find_method(method),
            chosen := find_protocol(protocol),
            backbone_for(chosen, budget, backbone, weights, frozen),
            budget,
            params=dict(params or {}),
            results_dir=Path(results_dir).expanduser(),
            data_dir=data_folder(data_dir),
            observers=found,
            forced_at=datetime.now(UTC) if force else None,
            **others,
        )
        if request.split not in get_args(Split):
            raise unknown("split", request.split, get_args(Split))
        if not isinstance(request.seed, int | np.integer) or request.seed < 0:
            raise UserError(f"the seed must be a whole number from 0 up, not {request.seed!r}")
        return replace(request, seed=int(request.seed))

    @property
    def label(self) -> str:
        return " ".join([self.variant or self.method.name, *settings(self.params)])

    @property
    def is_small(self) -> bool:
        """Whether the run needs so little of a GPU's time and memory that several can share one."""
        has_default_backbone = self.backbone.name == self.protocol.budgets[self.budget].backbone
        return self.backbone.regime == "frozen" or (self.budget == "quick" and has_default_backbone)

    def command(self, verb: str, **options: Any) -> str:
        """A command line with the same method, protocol, budget and backbone."""
        usual = self.backbone.name == self.protocol.budgets[self.budget].backbone
        return command(
            verb,
            method_file(self.method) or self.method.name,
            self.protocol.reference,
            budget=None if self.budget == "quick" else self.budget,
            backbone=None if usual else self.backbone.name,
            weights=weights_of(self.backbone),
            **options,
        )

    def checked(self, runtime: Runtime | None = None) -> Run:
        """`runtime` stands in for the requested one, in a process that only plans the run."""
        protocol, backbone = self.protocol.on(self.backbone), self.backbone
        plan = Plan.make(self.method, protocol, self.budget, self.params)
        runtime = runtime or Runtime.choose(self.device, self.precision, self.compile)
        return Run(self, protocol, plan, Setting(self.budget, backbone, self.seed, self.split, runtime, self.data_dir))


@dataclass(frozen=True)
class Run:
    """A checked request. `data` is always the examiner's fingerprint."""

    request: Request
    protocol: Protocol
    plan: Plan
    setting: Setting

    @property
    def label(self) -> str:
        name = " ".join([self.request.variant or self.plan.method.name, *settings(self.plan.overrides)])
        return f"{name} on {self.protocol.name}, seed {self.setting.seed}"

    @property
    def classes(self) -> list[type]:
        return classes_used(self.plan, self.protocol, self.setting)

    @cached_property
    def code_hash(self) -> str:
        return code_hash(self.classes)

    def identity(self, data: str) -> Identity:
        return Identity(
            method=self.plan.method.name,
            method_version=self.plan.method.version,
            params=self.plan.values,
            protocol=self.protocol.name,
            protocol_version=self.protocol.version,
            budget=self.setting.budget,
            backbone=self.setting.backbone.name,
            data=data,
            split=self.setting.split,
            seed=self.setting.seed,
        )

    def folder(self, identity: Identity, runtime: Runtime) -> Path:
        execution = execution_key(self.code_hash, runtime.device.type, runtime.precision)
        leaf = f"{identity.split}-seed{identity.seed}-{identity.key()[:12]}-{execution[:8]}"
        parts = (identity.protocol, identity.budget, identity.method, leaf)
        return self.request.results_dir.joinpath(*map(safe_name, parts))

    def record(self, identity: Identity, error: str | None, facts: Mapping[str, Any], **results: Any) -> Record:
        plan, weights = self.plan, weights_of(self.setting.backbone)
        notes = {
            "caveat": plan.method.caveat,
            "method_file": method_file(plan.method),
            "weights_file": weights and str(weights),
        }
        return Record(
            **dict(identity),
            family=self.protocol.family,
            status="failed" if error else "ok",
            error=error,
            overrides=plan.overrides,
            variant=self.request.variant,
            tuning=self.request.tuning,
            within_budget=plan.within(self.protocol.budgets[identity.budget]),
            oracles=sorted({oracle for stage in plan.walk() for oracle in stage.oracles}),
            code_hash=self.code_hash,
            environment=environment(self.setting.runtime, self.classes),
            headline=self.protocol.headline,
            facts={**facts, **{name: note for name, note in notes.items() if note}},
            **results,
        )

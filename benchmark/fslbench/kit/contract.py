"""What every method promises, as checks. Each returns what it saw, or raises."""

import logging
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from fslbench.errors import Unsuited, UserError, one_line
from fslbench.experiments.lookup import MethodLike, find_method
from fslbench.experiments.plan import Plan, preset
from fslbench.kit.bench import BUDGET, Bench, Result
from fslbench.params import Range
from fslbench.protocols.base import PIXELS, VALIDATION
from fslbench.protocols.episodic.scoring import Scorer, questions
from fslbench.registry import installed
from fslbench.static_steps import find_undeclared_overrides
from fslbench.training.backbones import Regime
from fslbench.training.step_recording import NotStaticError

HARNESS = Path(__file__).parents[1]
LIBRARIES = Path(torch.__file__).parent, Path(np.__file__).parent, HARNESS


@dataclass(frozen=True)
class Family:
    protocol: str
    metric: str
    chance: float
    floor: float


FAMILIES = {
    "noisy-labels": Family("digits-sym20", "accuracy", 10, 50),
    "multiclass": Family("glyphs-semantic-2shot", "top1_novel_only", 8, 25),
    "episodic": Family("glyphs-5way5shot-train-sym10-unlabelled-support-sym20", "accuracy", 20, 40),
}


@dataclass(frozen=True)
class Finding:
    check: str
    passed: bool | None
    """None if it could not be tried, since the method does not run."""
    detail: str


class Broken(Exception):
    """A promise is."""


def check(method: MethodLike, params: Mapping[str, object] | None = None) -> list[Finding]:
    """Test a method against the contract, on the CPU and with no download. Raises `AssertionError` if it fails."""
    found = list(findings(method, params))
    if failed := [f"{finding.check}: {finding.detail}" for finding in found if finding.passed is False]:
        raise AssertionError("\n".join(failed))
    return found


def findings(method: MethodLike, params: Mapping[str, object] | None = None) -> Iterator[Finding]:
    """Each as soon as it is known."""
    found = find_method(method)
    if found.family not in FAMILIES:
        raise UserError(f"there is no check for the family {found.family!r}, only for {', '.join(FAMILIES)}")
    contract = Contract(Bench(found, params or {}), FAMILIES[found.family])
    if params:  # a mistake in them is the caller's, and not the method's
        found.Params.checked({**preset(found, installed().protocol(contract.family.protocol), BUDGET), **params})
    yield _tried("search space", contract.has_a_valid_space)
    yield _tried("presets", contract.has_valid_presets)
    yield (learning := _tried("learns", contract.learns))
    for name, attempt in {
        "deterministic": contract.is_deterministic,
        "resumes": contract.resumes,
        "awkward batches": contract.survives_awkward_batches,
        "needs": contract.respects_its_needs,
        "static steps": contract.check_static_steps,
    }.items():
        yield _tried(name, attempt) if learning.passed or contract.ran else Finding(name, None, "not tried")


def _tried(name: str, attempt: Callable[[], str]) -> Finding:
    logger = logging.getLogger("fslbench")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        return Finding(name, True, attempt())
    except (Broken, UserError) as error:
        return Finding(name, False, " ".join([*getattr(error, "__notes__", ()), str(error)]))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, LIBRARIES))]
        own = [frame for frame in own if not frame.filename.endswith("contextlib.py")]
        where = f" (line {own[-1].lineno} of {own[-1].filename})" if own else ""
        return Finding(name, False, " ".join([*getattr(error, "__notes__", ()), one_line(error)]) + where)
    finally:
        logger.setLevel(level)


@dataclass
class Contract:
    bench: Bench
    family: Family
    ran: bool = False

    @cached_property
    def unbroken(self) -> Result:
        result, self.ran = self.bench.run(self.family.protocol), True
        return result

    @cached_property
    def resumed(self) -> Result:
        return self.bench.run(self.family.protocol, resuming=True)

    @cached_property
    def repeated(self) -> Result:
        """A resumed run that agrees has shown it already."""
        try:
            if not self.resumed.first_difference(self.unbroken):
                return self.resumed
        except Exception:  # `resumes` names it
            pass
        return self.bench.run(self.family.protocol)

    def has_a_valid_space(self) -> str:
        method = self.bench.method
        defaults = preset(method, installed().protocol(self.family.protocol), BUDGET)
        for name, searched in method.space.items():
            if isinstance(searched, Range):
                valid = searched.low < searched.high and (searched.low > 0 or not searched.log)
                values: Any = searched.low, searched.high
            else:
                valid, values = isinstance(searched, list) and bool(searched), searched
            if not valid:
                raise Broken(
                    f"space[{name!r}] is {searched!r}; give a list of choices, or a Range with its lower end first, "
                    "and above 0 on a log scale"
                )
            for value in values:
                method.Params.checked({**defaults, name: value})
        return f"it searches {', '.join(method.space) or 'nothing'}"

    def has_valid_presets(self) -> str:
        method = self.bench.method
        protocols = [p for p in map(installed().protocol, installed().protocol_examples()) if p.family == method.family]
        budgets = {name for protocol in protocols for name in protocol.budgets}
        for key, values in method.presets.items():
            if key not in (*get_args(Regime), "check") and key.partition(":")[0] not in (*budgets, "*"):
                raise Broken(
                    f"the preset {key!r} is never used; begin its key with one of {', '.join(sorted(budgets))}"
                )
            if strangers := values.keys() - method.Params.model_fields.keys():
                raise Broken(f"the preset {key!r} sets {min(strangers)!r}, which is no parameter")
        supported = (budgets & {key.partition(":")[0] for key in method.presets}) or budgets
        for protocol in protocols:
            for name, budget in protocol.budgets.items():
                if name not in (BUDGET, *supported):  # its defaults are not meant for this budget
                    continue
                try:
                    if not Plan.make(method, protocol, name, {}).within(budget):
                        raise Broken(f"on {protocol.name} it exceeds the budget {name}, and would not be ranked")
                except Unsuited:
                    continue
        return "valid and within budget on every listed protocol that it suits"

    def learns(self) -> str:
        family, result = self.family, self.unbroken
        if result.scores.metrics[family.metric] < family.floor:  # it may only need longer
            result = replace(self.bench, shortened=False).run(family.protocol, images=10_000)
        score = result.scores.metrics[family.metric]
        seen = f"{family.metric} is {score:.1f} on {family.protocol}, where chance is {family.chance}"
        if len(result.weights) > 1 and len(set(result.weights)) == 1:
            raise Broken("its weights never change; is the optimiser stepped?")
        if score < family.floor:
            raise Broken(f"{seen}; {family.floor} is the least that passes")
        return seen

    def is_deterministic(self) -> str:
        if difference := self.repeated.first_difference(self.unbroken):
            raise Broken(
                f"between two equal runs, {difference}; draw from the global generators of torch, NumPy or random, "
                "or from a view's own, and keep no state on the class"
            )
        return "two runs are equal"

    def resumes(self) -> str:
        if difference := self.resumed.first_difference(self.unbroken):
            raise Broken(
                f"once it is resumed, {difference}; keep all that changes in attributes without a leading underscore"
            )
        return "stopped after every epoch, it gives the same result"

    def survives_awkward_batches(self) -> str:
        lone = {"params": {"batch_size": 32}, "images": 33}
        by_family: dict[str, dict[str, tuple[str, dict[str, Any]]]] = {
            "noisy-labels": {
                "33 images at batch 32 with no wrong label": ("digits-clean", lone | {"probe": _scores_images_apart}),
                "fewer images than a batch, with no right label": ("digits-symother100", {"images": 12}),
            },
            "multiclass": {"a single shot": ("glyphs-semantic-1shot", {})},
            "episodic": {"2-way 1-shot episodes, alone or together": ("glyphs-2way1shot", {"probe": _scores_apart})},
        }
        cases = by_family[self.bench.method.family]
        for case, (protocol, options) in cases.items():
            try:
                self.bench.run(protocol, **options)
            except Exception as error:
                error.add_note(f"on {case}:")
                raise
        return "; ".join(cases)

    def respects_its_needs(self) -> str:
        needs = self.bench.needs(self.family.protocol)
        if PIXELS not in needs:  # otherwise its other runs had nothing more
            try:
                self.bench.run(self.family.protocol, only_declared=True)
            except Exception as error:
                error.add_note("given a frozen backbone's features and only its declared `needs`:")
                raise
        return f"it runs with no more than it declares: {', '.join(needs) or 'nothing'}"

    def check_static_steps(self) -> str:
        method = self.bench.method
        if not method.static_steps:
            return "not declared, so its steps run eagerly"
        if overrides := find_undeclared_overrides(method):
            return f"not declared for {overrides[0]}, so its steps run eagerly"
        try:
            checkers = self.bench.run(self.family.protocol, checks_steps=True).step_checkers
        except NotStaticError as error:
            raise Broken(f"it declares static_steps, but {error}") from error
        if not (step_count := sum(checker.compared_step_count for checker in checkers)):
            raise Broken("it declares static_steps, but no step recurs through `fslbench.run_step`")
        return f"{step_count} steps repeat the operations of their recordings"


def _same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and bool((first - second).abs().max() <= 1e-3 * first.abs().max())


def _scores_images_apart(examiner: Any, method: Any) -> None:
    images = next(examiner.served[VALIDATION].in_order())
    if not _same(method.predict(images.clone())[:1], method.predict(images[:1])):
        raise Broken("predict() scores an image otherwise when it comes alone")


def _scores_apart(examiner: Any, method: Any) -> None:
    (asked,) = questions(examiner.scored.index, examiner.sampling, 3)
    scorer = Scorer(method, examiner.scored.images)

    def first(count: int) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            return next(scorer.scores(asked.support[:count], asked.queries[:count]))[0]

    if not _same(first(3), first(1)):
        raise Broken("classify() scores an episode otherwise when it comes alone")

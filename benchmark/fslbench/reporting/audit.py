"""Works a record's figures out again from what else it holds. It needs neither data nor torch."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from fslbench.records import Hits, Record

# Each of these families stores the outcomes of all such metrics, so that a record without them has lost them.
WITH_OUTCOMES = {"noisy-labels": "accuracy(_early_stopped)?", "multiclass": "top[15]_.+", "episodic": "accuracy"}
FOLDER = re.compile(r"(?:test|validation)-seed[0-9]+-([0-9a-f]{12})-[0-9a-f]{8}")
SCORED = {"test": "test_score", "validation": "validation_score"}
TOLERANCE = 1e-6


@dataclass
class Verdict:
    path: Path
    faults: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """Both hold the names of metrics and other fields."""

    @property
    def ok(self) -> bool:
        return not self.faults

    def expect(self, name: str, stated: object, found: object, source: str) -> None:
        numbers = isinstance(stated, float) and isinstance(found, float)
        if abs(stated - found) <= TOLERANCE if numbers else stated == found:  # type: ignore[operator]
            self.checked.append(name)
        else:
            self.faults.append(f"{name} is {stated}, but {source} {found}")


def audit(path: Path, record: Record) -> Verdict:
    verdict, found = Verdict(path), _from_outcomes(record)
    curve = [value for value in record.curves.get(SCORED[record.split], []) if value is not None]
    by_curve = {}
    if record.family == "noisy-labels" and record.status == "ok" and curve:
        by_curve = {"accuracy_last10": math.fsum(value / len(curve[-10:]) for value in curve[-10:])}
        by_curve["accuracy_best_on_test"] = max(curve)
        verdict.expect("the curve's end", curve[-1], record.metrics.get("accuracy"), "accuracy is")
    for name, stated in record.metrics.items():
        if name in found:
            verdict.expect(name, stated, found[name], "the outcomes give")
        elif name in by_curve:
            verdict.expect(name, stated, by_curve[name], "the curve gives")
        elif re.fullmatch(WITH_OUTCOMES.get(record.family, ""), name):
            verdict.faults.append(f"{name} has no outcomes")
        else:
            verdict.unchecked.append(name)
    if named := FOLDER.fullmatch(path.absolute().parent.name):
        verdict.expect("identity", record.key()[:12], named[1], "the folder's name has")
    verdict.unchecked += [*(["identity"] * (not named)), "seconds", "within_budget", "oracles", "tuning"]
    return verdict


def _from_outcomes(record: Record) -> dict[str, float]:
    each = {n: 100.0 * o.unpack() if isinstance(o, Hits) else o.percentages() for n, o in record.outcomes.items()}
    found = {name: float(values.mean()) for name, values in each.items()}
    if len(ranking := each.get(record.headline, ())) > 1:
        found["ci95"] = 1.96 * float(each[record.headline].std(ddof=1)) / math.sqrt(len(ranking))
    return found

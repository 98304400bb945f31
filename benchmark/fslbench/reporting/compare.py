"""The paired difference between two methods, from their records."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fslbench.errors import UserError, unknown
from fslbench.files import PathLike
from fslbench.records import Hits, Record
from fslbench.reporting.sides import name_of, two_sides
from fslbench.reporting.statistics import mean_and_interval

DRAWS = ("observed_labels", "shots", "drawn_episodes")  # the facts that fingerprint what a seed drew
RETRAINING = "retraining with other first weights, batches and noise"
COVERS = {
    "seeds": (
        "retraining, with other first weights, batches, noise, shots and episodes",
        "other scored images or classes, other parameters, or another budget",
    ),
    "images": ("other scored images, for these trained networks", RETRAINING),
    "trials": ("other shots, for these trained networks", f"{RETRAINING}, or other scored images or classes"),
    "episodes": ("other episodes, for these trained networks", f"{RETRAINING}, or other scored images or classes"),
}


@dataclass(frozen=True)
class Interval:
    over: str
    """What is paired: seeds, trials, episodes or images."""
    count: int
    low: float
    high: float
    """The ends of the difference's 95% Student interval."""
    covers: str
    leaves_out: str


@dataclass(frozen=True)
class Comparison:
    a: str
    b: str
    protocol: str
    budget: str
    backbone: str
    split: str
    metric: str
    seeds: list[int]
    """Those that both finished."""
    mean_a: float
    mean_b: float
    difference: float
    """A less B."""
    intervals: list[Interval]
    """Over seeds if there are two or more, and then over what the seeds scored."""
    notes: list[str]


def compare(
    a: str,
    b: str,
    protocol: str | None = None,
    *,
    budget: str | None = None,
    backbone: str | None = None,
    split: str = "test",
    metric: str | None = None,
    results_dir: PathLike = "results",
) -> Comparison:
    """A side is a method or a sweep's variant, perhaps followed by "tuned" or by settings, as in "ce lr=0.05"."""
    wanted = {"split": split, "protocol": protocol, "budget": budget, "backbone": backbone}
    first, second = two_sides(a, b, wanted, results_dir)
    ours, theirs = ({record.seed: record for record in side if record.status == "ok"} for side in (first, second))
    if not (seeds := sorted(ours.keys() & theirs.keys())):
        raise UserError(f"{a!r} finished the seeds {sorted(ours)} and {b!r} {sorted(theirs)}; run both on the same")
    pairs, like = [(ours[seed], theirs[seed]) for seed in seeds], ours[seeds[0]]
    metric = metric or like.headline
    if metric not in (shared := set.intersection(*(set(record.metrics) for pair in pairs for record in pair))):
        raise unknown("metric that both have:", metric, shared)
    for one, other in pairs:
        if not are_paired(one, other):
            raise UserError(f"the two runs of seed {one.seed} met different draws, and are not paired; repeat both")
    means = np.array([[record.metrics[metric] for record in pair] for pair in pairs])
    return Comparison(
        *(
            name_of(first[-1]),
            name_of(second[-1]),
            like.protocol,
            like.budget,
            like.backbone,
            like.split,
            metric,
            seeds,
        ),
        mean_a=float(means[:, 0].mean()),
        mean_b=float(means[:, 1].mean()),
        difference=float((means[:, 0] - means[:, 1]).mean()),
        intervals=list(paired_intervals(pairs, metric)),
        notes=[note for side in (first, second) for note in _notes(side, seeds)],
    )


def are_paired(one: Record, other: Record) -> bool:
    return all(one.facts.get(fact) == other.facts.get(fact) for fact in DRAWS)


def paired_intervals(pairs: list[tuple[Record, Record]], metric: str) -> Iterator[Interval]:
    """Of the first less the second: over seeds if there are two or more, and then over what the seeds scored."""
    if len(pairs) > 1:
        yield _interval("seeds", np.array([one.metrics[metric] - other.metrics[metric] for one, other in pairs]))
    yield from (_interval(over, values) for over, values in _within_seeds(pairs, metric).items() if len(values) > 1)


def _within_seeds(pairs: list[tuple[Record, Record]], metric: str) -> dict[str, NDArray[Any]]:
    outcomes = [record.outcomes.get(metric) for pair in pairs for record in pair]
    scores = [100.0 * o.unpack() if isinstance(o, Hits) else o.percentages() for o in outcomes if o]
    if len(scores) < len(outcomes) or len({len(each) for each in scores}) > 1:
        return {}
    differences = np.array(scores[::2]) - np.array(scores[1::2])
    if isinstance(outcomes[0], Hits):  # every seed scores the same images, so each counts once
        return {"images": differences.mean(axis=0)}
    return {"episodes" if "episodes" in pairs[0][0].facts else "trials": differences.ravel()}


def _interval(over: str, differences: NDArray[Any]) -> Interval:
    mean, half = mean_and_interval(differences.tolist())
    assert half is not None
    return Interval(over, len(differences), mean - half, mean + half, *COVERS[over])


def _notes(side: list[Record], seeds: list[int]) -> list[str]:
    name, newest = name_of(side[-1]), side[-1]
    failed = sorted(record.seed for record in side if record.status != "ok")
    unpaired = sorted({record.seed for record in side} - {*seeds, *failed})
    trials = max((record.tuning.trials for record in side if record.tuning), default=0)
    notes = {
        f"{name} failed on the seeds {failed}, and leaving those out flatters it": failed,
        f"the seeds {unpaired} of {name} have no partner, and are left out": unpaired,
        f"{newest.variant or newest.method} was tuned in {trials} trials": trials,
        f"{name} exceeds its budget": not newest.within_budget,
        f"{name} uses the oracles {', '.join(newest.oracles)}": newest.oracles,
    }
    return [note for note, applies in notes.items() if applies]

"""Means and intervals over seeds."""

import math
from collections.abc import Sequence
from statistics import fmean

from scipy.special import stdtrit


def mean_and_interval(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean, and the half-width of its 95% Student interval, which one value does not have."""
    if len(values) < 2:
        return fmean(values), None
    mean, freedom = fmean(values), len(values) - 1
    variance = math.fsum((value - mean) ** 2 for value in values) / freedom
    return mean, float(stdtrit(freedom, 0.975)) * math.sqrt(variance / len(values))


def format_metric(name: str, value: float) -> str:
    """Percentages get two decimals, everything else three."""
    return f"{value:.2f}" if name.startswith(("accuracy", "top", "ci95")) else f"{value:.3f}"


def summarise(metric: str, values: Sequence[float]) -> str:
    """The mean ± the half-width; empty without values."""
    return format_estimate(metric, *mean_and_interval(values)) if values else ""


def format_estimate(metric: str, mean: float, half: float | None) -> str:
    return " ± ".join(format_metric(metric, number) for number in (mean, half) if number is not None)

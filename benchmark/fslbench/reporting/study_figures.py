"""A study's figures."""

import logging
from itertools import accumulate

import optuna
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fslbench.reporting.figures import BLUE, ORANGE
from fslbench.studies.study import Study

log = logging.getLogger(__name__)


def history(study: Study) -> Figure:
    """Each trial's value, and the best so far. A trial without a value is marked at the foot."""
    figure = Figure((8, 4.4), layout="constrained")
    axes = figure.subplots()
    values = {trial.number + 1: trial.value for trial in study.history if trial.value is not None}
    axes.plot(list(values), list(values.values()), "o", color=BLUE, label="a trial")
    if best := list(accumulate(values.values(), max)):
        axes.step([*values, study.trials], [*best, best[-1]], where="post", color=ORANGE, label="the best so far")
    if 1 in values:
        axes.axhline(values[1], color="grey", linestyle=":", label="the preset")
    for status, marker in (("pruned", "v"), ("failed", "x")):
        if numbers := [trial.number + 1 for trial in study.history if trial.status == status]:
            foot = axes.get_xaxis_transform()
            axes.plot(numbers, [0.02] * len(numbers), marker, color="black", label=status, transform=foot)
    axes.set(xlabel="trial", ylabel=f"validation {study.design.metric}", xlim=(0.5, study.trials + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=5)
    return figure


def importances(study: Study) -> dict[str, float]:
    """Each parameter's share of the variation between trials, by fANOVA; nothing if they do not vary."""
    trials = [t for t in study.in_memory().trials if t.value is not None and len(t.params) == len(study.searched)]
    if len({trial.value for trial in trials}) < 2:
        log.info("importances need two finished trials with different values")
        return {}
    complete = study.in_memory(0)
    complete.add_trials(trials)
    return optuna.importance.get_param_importances(
        complete, evaluator=optuna.importance.FanovaImportanceEvaluator(seed=0)
    )


def bars(shares: dict[str, float], trials: int) -> Figure:
    figure = Figure((8, 1.6 + 0.4 * len(shares)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(shares), list(shares.values()), color=BLUE), fmt="%.2f", padding=3)
    axes.invert_yaxis()
    axes.set(xlim=(0, 1.1), xlabel=f"share of the variation, by fANOVA on {trials} trials; rough below about 30")
    return figure

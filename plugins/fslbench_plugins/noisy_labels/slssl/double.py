"""The double model: DivideMix, in which the M-step's weights divide the labels for one of the networks."""

import logging

from pydantic import Field
from torch import Tensor

from fslbench import Range, low_component, plain
from fslbench_plugins.noisy_labels.dividemix.method import DivideMix, Division
from fslbench_plugins.noisy_labels.dividemix.mixmatch import scaled
from fslbench_plugins.noisy_labels.slssl.m_step import (
    QUICK_REWEIGHTING,
    STANDARD_REWEIGHTING,
    ReweightingParams,
    SampleWeights,
)

log = logging.getLogger(__name__)


class SlsslDivideMix(DivideMix):
    """Co-trained SLSSL: DivideMix whose second network, late in training, divides by M-step weights, not by loss."""

    class Params(ReweightingParams, DivideMix.Params):
        m_from: int = Field(150, ge=0)
        """The epoch, counted from 0, of the first M-step. None comes in the warm-up."""
        m_every: int = Field(5, ge=1)
        """Epochs from one M-step to the next."""
        m_epochs: int = Field(2, ge=1, le=1000)
        """Passes over the training set in each."""
        weight_pairs: int = Field(1, ge=1)
        """Pairs of classes that each corruption relabels."""
        weight_augment: bool = True
        """Whether the M-step's images are shifted and flipped."""
        weight_reset: bool = False
        """Whether each M-step starts from even weights, instead of the last one's."""

    name = "slssl-dividemix"
    citation = "Lin 2023, chapter 5"
    static_steps = True
    presets = {
        **DivideMix.presets,
        "quick": {**DivideMix.presets["quick"], **QUICK_REWEIGHTING, "m_from": 40, "weight_inner_lr": 0.015},
        "standard": {**DivideMix.presets["standard"], **STANDARD_REWEIGHTING, "m_from": 40},
        "*:cifar100*": {"weight_pairs": 10},
        "paper:clothing1m": {
            **DivideMix.presets["paper:clothing1m"],
            "m_from": 71,
            "m_every": 1,
            "m_epochs": 1,
            "weight_batch_size": 32,
            "weight_augment": False,
            "weight_reset": True,
            "weight_steepness": 5,
            "weight_lr": 0.02,
            "weight_inner_lr": 1e-4,
            "observed_factor": 200,
        },
    }
    space = {**DivideMix.space, "weight_inner_lr": Range(3e-3, 3e-2, log=True)}

    def setup(self) -> None:
        super().setup()
        if self.params.m_from >= self.params.epochs:
            log.warning("this run ends before its first M-step; set m_from below %d", self.params.epochs)
        self.weights = SampleWeights(len(self.task), self.task.classes, self.params, self.task.device)
        self.by_weight: Division | None = None

    def divide(self, judge: int, epoch: int) -> Division:
        since = epoch - max(self.params.m_from, self.params.warm_up_epochs)
        if judge == 0 or since < 0:
            return super().divide(judge, epoch)
        if self.by_weight is None or since % self.params.m_every == 0:
            rows = self.task.draw()
            self.m_step(rows)
            self.by_weight = rows, low_component(scaled(-self.weights(rows)))
        return self.by_weight

    def m_step(self, rows: Tensor) -> None:
        params = self.params
        if params.weight_reset:
            self.weights.scores.zero_()
        views = None if params.weight_augment else [plain]
        passes = (self.task.batches(params.weight_batch_size, rows, views) for _ in range(params.m_epochs))
        self.weights.fit(self.networks[1], (batch for batches in passes for batch in batches), params.weight_pairs)

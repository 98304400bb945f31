from typing import Literal

import fslbench
from fslbench import View
from fslbench_plugins.noisy_labels.dividemix.method import DivideMix


class AugDesc(DivideMix):
    """DM-AugDesc: DivideMix that makes its targets from weak views and trains on strong ones."""

    class Params(DivideMix.Params):
        policy: Literal["cifar10", "imagenet"] = "cifar10"
        """The AutoAugment policy of the strong views."""
        strong_warm_up: bool = False
        """Warm up on strong views too (SAW), always under the CIFAR-10 policy, instead of on weak ones (WAW)."""

    name = "dm-augdesc"
    citation = "Nishi, Ding, Rich and Höllerer 2021"
    static_steps = True
    needs = ("pixels",)
    presets = {
        **DivideMix.presets,
        "quick": {**DivideMix.presets["quick"], "weight_decay": 2e-3},
        "paper:cifar*": {"batch_size": 128},
        "paper:cifar10-sym80": {"epochs": 350, "lr_drop_every": 200},
        "paper:cifar10-sym90": {"epochs": 350, "lr_drop_every": 250},
        "paper:cifar10-asym*": {"epochs": 350, "lr_drop_every": 250},
        "paper:cifar100*": {**DivideMix.presets["paper:cifar100*"], "epochs": 400, "lr_drop_every": 300},
        "paper:clothing1m": {**DivideMix.presets["paper:clothing1m"], "policy": "imagenet"},
    }

    def setup(self) -> None:
        super().setup()
        self._strong = fslbench.AutoAugment(self.params.policy, after=self.task.weak)  # loads torchvision only now

    def warm_up_view(self) -> View:
        return fslbench.AutoAugment("cifar10", after=self.task.weak) if self.params.strong_warm_up else self.task.weak

    def views(self) -> list[View]:
        return [*super().views(), *[self._strong] * self.params.views]

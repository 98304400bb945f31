from fslbench import NoisyLabelMethod


class CrossEntropy(NoisyLabelMethod):
    """Plain cross-entropy, which believes every label."""

    name = "ce"
    static_steps = True
    presets = {
        "quick": {"weight_decay": 5e-3},
        "quick:digits-*": {"lr": 0.2, "weight_decay": 2e-2},
        "standard": {"weight_decay": 2e-3},
        "paper:clothing1m": {"epochs": 94, "lr": 8e-4, "lr_drop_every": 63},
        "frozen": {"lr": 0.03},
    }

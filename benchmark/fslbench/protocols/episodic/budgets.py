"""The training recipes that every method inherits."""

from dataclasses import dataclass

from fslbench.protocols.base import Budget
from fslbench.protocols.episodic.benchmarks import Benchmark

QUICK_EPOCH_IMAGES = 40_000
STANDARD_EPOCH_IMAGES = 200_000
ADAM = {"lr": 1e-3, "beta1": 0.9, "weight_decay": 0}


@dataclass(frozen=True)
class Scale:
    """How much of the data a budget reads."""

    file_size: int
    file_margin: int
    most_images: int | None


SCALES = {"quick": Scale(32, 2, 60_000), "standard": Scale(84, 6, None), "paper": Scale(84, 6, None)}


def budgets(benchmark: Benchmark, ways: int, shots: int, noisy_training: bool) -> dict[str, Budget]:
    """`task_ways` and `task_shots` are for the methods that must train in the shape that they are tested in."""
    shared = {**ADAM, "task_ways": ways, "task_shots": shots, "queries": benchmark.queries}
    omniglot, classes = benchmark.name == "omniglot", len(benchmark.base)
    paper: dict[str, object]
    quick = {
        "epochs": 20,
        "episodes": 400,
        "epoch_images": QUICK_EPOCH_IMAGES,
        **({"ways": 20, "shots": 1, "queries": 4} if omniglot else {"ways": min(5, classes), "shots": 5}),
        "lr": 3e-3,
        "schedule": "triangle",
        "temperature": 16,
    }
    if noisy_training:
        paper = {"epochs": 80, "ways": min(5, classes), "shots": 5, "lr_drop_every": 20}
    else:
        most_ways = 60 if omniglot else 30 if shots == 1 else 20
        paper = {"epochs": 40, "ways": min(most_ways, classes), "shots": shots, "lr_drop_every": 4, "augment": "none"}
    standard = quick | {"episodes": 500, "epoch_images": STANDARD_EPOCH_IMAGES}
    if not omniglot:
        standard["ways"] = min(20, classes)
    return {
        "quick": Budget(
            "800,000 training images of 32 pixels at most, as in 8,000 5-way 5-shot episodes; minutes on a CPU",
            backbone="conv4",
            max_epochs=20,
            params=shared | quick,
            limits={"epoch_images": QUICK_EPOCH_IMAGES},
        ),
        "standard": Budget(
            "4,000,000 training images, as in 10,000 20-way 5-shot episodes; about a minute on a GPU",
            backbone="conv4",
            max_epochs=20,
            params=shared | standard,
            limits={"epoch_images": STANDARD_EPOCH_IMAGES},
        ),
        "paper": Budget(
            "40,000 5-way 5-shot episodes; minutes to hours on a GPU"
            if noisy_training
            else "the 20,000 many-way episodes of Snell et al. 2017; minutes to hours on a GPU",
            backbone="conv4",
            max_epochs=400,
            params=shared | paper | {"episodes": 500, "schedule": "steps"},
        ),
    }

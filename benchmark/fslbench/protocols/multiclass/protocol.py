"""The two multi-class protocols of Lin 2023."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
import torch

from fslbench.datasets.base import Dataset, LabelledImages, cut_pool
from fslbench.datasets.memory import remembered
from fslbench.datasets.splits import cut_each_class
from fslbench.errors import UserError
from fslbench.protocols.base import Budget, Protocol, Setting
from fslbench.protocols.multiclass import splits
from fslbench.protocols.multiclass.classifier import BATCH, ClassifierRecipe
from fslbench.protocols.multiclass.exam import Exam
from fslbench.protocols.multiclass.examiner import HEADLINE, METRICS, MulticlassExaminer, Recipe, World
from fslbench.protocols.multiclass.method import MulticlassMethod
from fslbench.protocols.multiclass.splits import ClassSplit
from fslbench.protocols.multiclass.task import ClassFacts
from fslbench.protocols.serving import Loader
from fslbench.protocols.subset import Subset

HELD_OUT_SHARE = 1 / 20  # of the base training images: validation scores base classes on them, and never on test data
VALIDATION_TRIALS = 5
QUICK = Budget(
    "all the images, a small extractor and up to 12,000 episodes; minutes on a CPU",
    backbone="compact",
    max_epochs=50,
    params={
        "epochs": 20,
        "episodes": 240,
        "ways": 20,
        "queries": 5,
        "lr": 1e-3,
        "weight_decay": 1e-3,
        "schedule": "triangle",
    },
    limits={"episodes": 240},
)
STANDARD = replace(
    QUICK,
    description="the published backbone on a short schedule, and 12,000 episodes; about a minute on a GPU",
    backbone="resnet18",
    params={**QUICK.params, "episodes": 600},
    limits={"episodes": 600},
)
PAPER = Budget(
    "the published extractor and 54,000 episodes; hours on a GPU",
    backbone="resnet18",
    max_epochs=90,
    params={"epochs": 90, "episodes": 600, "lr": 1e-4, "weight_decay": 1e-3, "schedule": "steps", "lr_drop_every": 30},
    limits={"episodes": 600},
)
QUICK_EXTRACTOR = {"epochs": 20}
STANDARD_EXTRACTOR = {"epochs": 30, "batch_size": 256, "lr": 0.2, "shift": 1 / 8}
PAPER_EXTRACTOR = {"epochs": 100, "shift": 1 / 8}
PRETRAINED_EXTRACTORS: Mapping[str, Mapping[str, object]] = {
    "fine-tuned": {"optimiser": "sgd", "lr": 0.03},
    "frozen": {"optimiser": "sgd", "lr": 0.1, "trains_body": False},
}


class MulticlassProtocol(Protocol):
    family = MulticlassMethod.family
    version = 1
    headline = HEADLINE
    metrics = METRICS
    word: ClassVar[str]
    """The middle of its names."""
    listed: ClassVar[Mapping[str, tuple[int, ...]]]
    """The datasets and shot counts to give as examples."""
    final_trials: ClassVar[int]

    def __init__(self, dataset: type[Dataset], shots: int, validation: ClassSplit, final: ClassSplit) -> None:
        self.dataset, self.shots, self.validation, self.final = dataset, shots, validation, final
        self.name = f"{dataset.name}-{self.word}-{shots}shot"
        self.description = (
            f"{len(final.base)} base and {len(final.novel)} novel classes ranked together, {shots}-shot, over "
            f"{self.final_trials} trials. Validation has {len(validation.novel)} novel classes of its own."
        )
        siblings = validation.has_siblings(dataset) and final.has_siblings(dataset)
        offered = {"class-vectors": dataset.has_class_vectors, "superclasses": siblings}
        self.offers = frozenset(need for need, met in offered.items() if met)

    @classmethod
    def parse(cls, name: str, datasets: Mapping[str, type[Dataset]]) -> Self | None:
        match = re.fullmatch(rf"(.+)-{cls.word}-([0-9]{{1,9}})-?shots?", name)
        if not match or match[1] not in datasets:
            return None
        dataset, shots = datasets[match[1]], int(match[2])
        if shots < 1:
            raise UserError(f"{name} gives no shot; use {dataset.name}-{cls.word}-1shot or more")
        if len(dataset.classes) < splits.MIN_CLASSES:
            raise UserError(f"{dataset.name} has {len(dataset.classes)} classes, and {name} needs {splits.MIN_CLASSES}")
        return cls(dataset, shots, *cls.class_splits(dataset))

    @classmethod
    def examples(cls, datasets: Mapping[str, type[Dataset]]) -> list[str]:
        return [f"{name}-{cls.word}-{shots}shot" for name, counts in cls.listed.items() for shots in counts]

    @staticmethod
    @abstractmethod
    def class_splits(dataset: type[Dataset]) -> tuple[ClassSplit, ClassSplit]:
        """For validation, and for the final trials."""

    @abstractmethod
    def parts(self, dataset: Dataset, setting: Setting) -> tuple[LabelledImages, LabelledImages]:
        """Every class's training and test images."""

    @abstractmethod
    def recipe(self, budget: str, mean_class_size: float) -> Recipe: ...

    def examiner(self, setting: Setting) -> MulticlassExaminer:
        dataset, device = self.dataset(), setting.runtime.device
        train, test = self.parts(dataset, setting)
        recipe = self.recipe(setting.budget, len(train) / len(dataset.classes))
        if regime := setting.backbone.regime:
            recipe = replace(recipe, extractor={**recipe.extractor, **PRETRAINED_EXTRACTORS[regime]})
        loader = Loader(dataset, setting, recipe.file_size, recipe.file_margin)
        vectors = dataset.class_vectors(setting.data_folder) if "class-vectors" in self.offers else None
        facts = ClassFacts(
            None if vectors is None else torch.tensor(vectors, dtype=torch.float32, device=device),
            torch.tensor(dataset.superclasses, device=device) if "superclasses" in self.offers else None,
        )

        def select(part: LabelledImages, classes: list[int], least: int, purpose: str) -> LabelledImages:
            sizes = np.bincount(part.labels, minlength=len(dataset.classes))
            if sizes[label := min(classes, key=sizes.__getitem__)] < least:
                raise UserError(
                    f"{self.name} needs {least} {purpose} images of the class {dataset.classes[label]!r}, which has "
                    f"{sizes[label]}; complete the data, or ask for fewer shots"
                )
            return part.of_classes(classes)

        def base_world(classes: list[int]) -> World:
            base = select(train, classes, 2, "training")
            rows = cut_each_class(base.labels, HELD_OUT_SHARE, dataset.name, "held out")
            return World(Subset(base[rows[0]], classes, loader), Subset(base[rows[1]], classes, loader), None, None)

        def tested(classes: list[int]) -> Subset:
            return Subset(select(test, classes, 1, "test"), classes, loader)

        def exam(name: str, novel: list[int], base: Subset, trials: int) -> Exam:
            pool = Subset(select(train, novel, self.shots, "training"), novel, loader)
            return Exam(name, pool, tested(novel), base, trials)

        def examiner(world: World, rehearsal: MulticlassExaminer | None = None) -> MulticlassExaminer:
            return MulticlassExaminer(setting, dataset, facts, world, recipe, self.shots, rehearsal)

        world = base_world(self.validation.base)
        world = replace(world, validation=exam("validation", self.validation.novel, world.held_out, VALIDATION_TRIALS))
        if setting.split == "validation":
            return examiner(world)
        final = exam("final", self.final.novel, tested(self.final.base), self.final_trials)
        if self.final.base == self.validation.base:
            return examiner(replace(world, final=final))
        return examiner(replace(base_world(self.final.base), final=final), rehearsal=examiner(world))


class SharedBase(MulticlassProtocol):
    """Chapter 4: validation and novel classes are each learnt beside the same base classes."""

    name = "DATASET-multiclass-{K}shot"
    word = "multiclass"
    listed = dict.fromkeys(["cifar100", "cub", "flowers", "miniimagenet", "glyphs"], (1, 5))
    final_trials = 100
    budgets = {"quick": QUICK, "standard": STANDARD, "paper": PAPER}
    class_splits = staticmethod(splits.shared_base)

    def parts(self, dataset: Dataset, setting: Setting) -> tuple[LabelledImages, LabelledImages]:
        return cut_pool(dataset, setting.data_folder)

    def recipe(self, budget: str, mean_class_size: float) -> Recipe:
        classifier = ClassifierRecipe(hidden_layers=0, steps=1000, weight_decay=0)
        if budget == "quick":
            return Recipe(QUICK_EXTRACTOR, classifier, 200, file_size=48, file_margin=3)
        if budget == "standard":
            return Recipe(STANDARD_EXTRACTOR, classifier, 200, file_size=224, file_margin=16)
        adam = {
            "optimiser": "adam",
            "lr": 1e-3,
            "beta1": 0.9,
            "weight_decay": 0,
            "schedule": "steps",
            "lr_drop_every": 10,
        }
        return Recipe(PAPER_EXTRACTOR | adam, classifier, 200, file_size=224, file_margin=16)


class SemanticHalves(MulticlassProtocol):
    """Chapter 3: everything is chosen on one half of the classes, and then done again on the other."""

    name = "DATASET-semantic-{K}shot"
    word = "semantic"
    listed = dict.fromkeys(["cifar100", "awa", "glyphs"], (1, 2, 5))
    final_trials = 20
    budgets = {
        "quick": QUICK,
        "standard": replace(STANDARD, backbone="vgg16"),
        "paper": replace(PAPER, backbone="vgg16"),
    }

    @staticmethod
    def class_splits(dataset: type[Dataset]) -> tuple[ClassSplit, ClassSplit]:
        if not dataset.has_class_vectors:
            raise UserError(
                f"{dataset.name} has no class vectors; use {dataset.name}-multiclass-1shot, or the semantic protocol "
                f"of {', '.join(SemanticHalves.listed)}"
            )
        return splits.halves(dataset)

    def parts(self, dataset: Dataset, setting: Setting) -> tuple[LabelledImages, LabelledImages]:
        folder = setting.data_folder
        return remembered(dataset.load, "train", folder), remembered(dataset.load, "test", folder)

    def recipe(self, budget: str, mean_class_size: float) -> Recipe:
        epochs, classes = 20 if budget == "paper" else 4, len(self.final.base) + len(self.final.novel)
        steps = max(1, round(epochs * classes * mean_class_size / BATCH))
        classifier = ClassifierRecipe(hidden_layers=2, steps=steps, weight_decay=1e-2)
        if budget == "quick":
            return Recipe({**QUICK_EXTRACTOR, "hidden_layers": 2}, classifier, 20, file_size=48, file_margin=3)
        if budget == "standard":
            extractor = {**STANDARD_EXTRACTOR, "lr": 0.05, "hidden_layers": 2}
            return Recipe(extractor, classifier, 20, file_size=64, file_margin=4)
        sgd = {"lr": 0.05, "nesterov": False, "schedule": "cosine", "lr_drop_every": 100, "lr_drop_factor": 1e-6}
        return Recipe({**PAPER_EXTRACTOR, **sgd, "hidden_layers": 2}, classifier, 20, file_size=64, file_margin=4)

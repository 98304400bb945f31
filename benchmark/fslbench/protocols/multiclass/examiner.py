"""Holds a run's data, and scores multi-class methods on it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import stdev

import torch

from fslbench.datasets.base import Dataset
from fslbench.protocols.base import VALIDATION, Examiner, Scores, Setting, Trained, Trainer
from fslbench.protocols.multiclass.classifier import ClassifierRecipe
from fslbench.protocols.multiclass.exam import Exam
from fslbench.protocols.multiclass.extractor import Features
from fslbench.protocols.multiclass.method import MulticlassMethod
from fslbench.protocols.multiclass.showcase import showcase
from fslbench.protocols.multiclass.task import ClassFacts, MulticlassTask
from fslbench.protocols.multiclass.trials import Labelled, Trials, augmented, draw_shots, embedded
from fslbench.protocols.subset import Subset
from fslbench.records import Tally
from fslbench.streams import digest, fingerprint
from fslbench.training.losses import distances
from fslbench.training.runtime import seed_everything

HEADLINE = "top5_novel"
METRICS = {
    "top1_novel": "images of novel classes, ranked among all classes",
    "top5_novel": "the same, with the true class among the first five",
    "top1_base": "images of base classes, ranked among all classes",
    "top5_base": "the same, among the first five",
    "top1_all": "all images",
    "top5_all": "the same, among the first five",
    "top1_novel_only": "images of novel classes, ranked among those alone",
    "top5_novel_only": "the same, among the first five",
    "ci95": f"half of the 95% interval of {HEADLINE}, over the trials' shots; it leaves out retraining",
}
LEARNING_RATES = [float(f"{digit}e{power}") for power in range(-6, 0) for digit in (1, 3)]
MONITOR_TRIALS, MONITOR_FEATURES = 20, 20


@dataclass(frozen=True)
class Recipe:
    """What a protocol fixes at one budget, apart from the data."""

    extractor: Mapping[str, object]
    classifier: ClassifierRecipe
    features_per_class: int
    """Shots and hallucinations together."""
    file_size: int
    file_margin: int


@dataclass(frozen=True)
class World:
    """The base classes that one extractor and one hallucinator learn from, and the exams that are set on them."""

    base: Subset
    held_out: Subset
    """Base images that nothing trains on, and that are no test data."""
    validation: Exam | None
    final: Exam | None


class MulticlassExaminer(Examiner):
    """Where its world has no validation exam, a `rehearsal` in another world chooses the learning rate."""

    shares_training = True

    def __init__(
        self,
        setting: Setting,
        dataset: Dataset,
        facts: ClassFacts,
        world: World,
        recipe: Recipe,
        shots: int,
        rehearsal: MulticlassExaminer | None = None,
    ) -> None:
        self.setting, self.dataset, self.world, self.recipe = setting, dataset, world, recipe
        self.class_facts, self.shots, self.rehearsal = facts, shots, rehearsal
        self.rates, self.monitor_trials = LEARNING_RATES, MONITOR_TRIALS
        self.dtype = setting.runtime.dtype  # the classifier trains in it, and predicts in float32
        exams = [exam for exam in (world.validation, world.final) if exam]
        tables = fingerprint(*(table.cpu().numpy() for table in vars(facts).values() if table is not None))
        used = [world.base, world.held_out, *(subset for exam in exams for subset in exam.subsets())]
        self.data = digest([subset.identity for subset in used], tables, rehearsal and rehearsal.data)
        self.watched = (
            (world.validation.pool, world.validation.novel) if world.validation else (world.base, world.held_out)
        )
        self.training_data = digest([s.version for s in (world.base, world.held_out, *self.watched)], tables)
        self.reported = exams[-1]
        self.facts = {
            "base_classes": len(world.base.classes),
            "novel_classes": len(self.reported.pool.classes),
            "training_images": len(world.base),
            "trials": self.reported.trials,
        }

    def prepare(self, trainer: Trainer) -> None:
        if self.rehearsal:
            self.rehearsal.prepare(trainer)
            self.rehearsed = trainer.rehearse(self.rehearsal)
        world = self.world
        self.features = Features(
            trainer, self.setting, world.base, world.held_out, self.dataset.mirror, self.recipe.extractor
        )
        self.names = self.dataset.class_names(self.setting.data_folder)
        predictions = self.features.head()(self.features(world.held_out)).argmax(1)
        self.facts["extractor_accuracy"] = 100 * int((predictions == world.held_out.labels).sum()) / len(predictions)
        self.training_data = digest(self.training_data, self.features.version)

    def task(self, oracles: tuple[str, ...], epochs: int) -> MulticlassTask:
        base = self.world.base
        names, facts = [self.names[label] for label in base.classes], self.class_facts[base.classes]
        features, labels = self.features(base).clone(), base.labels.clone()
        return MulticlassTask(self.setting, features, labels, names, self.features.head(), facts)

    def monitor(self, method: MulticlassMethod, final_stage: bool) -> dict[str, float]:
        """1-shot accuracy by the nearest class mean, which is cheap and serves every shot count."""
        pool, queries = self.watched
        seed_everything(self.setting.seed, "monitor")
        rows = draw_shots(pool.labels, 1, self.monitor_trials, "monitor", self.setting.seed)
        codes, facts = embedded(method, self.features(queries)), self.class_facts[pool.classes]
        means = (augmented(method, facts.shots(shots), MONITOR_FEATURES).mean(1) for shots in self.features(pool)[rows])
        predictions = torch.stack([distances(codes, mean).argmin(1) for mean in means])
        return {VALIDATION: 100 * int((predictions == queries.labels).sum()) / predictions.numel()}

    def score(self, trained: Trained) -> Scores:
        chooser, method = (self.rehearsal, self.rehearsed) if self.rehearsal else (self, trained.method)
        assert chooser.world.validation
        trials = chooser.trials(method, chooser.world.validation)
        candidates = trials.run(self.rates)
        means = [_mean(outcomes[HEADLINE]) for outcomes in candidates]
        best = means.index(max(means))
        outcomes = candidates[best]
        if trials.trains_classifier:
            self.facts["classifier_lr"] = self.rates[best]
            self.facts["validation_by_lr"] = {
                f"{lr:g}": {name: round(_mean(found[name]), 2) for name in (HEADLINE, "top1_base")}
                for lr, found in zip(self.rates, candidates, strict=True)
            }
        if self.world.final or self.by_class:
            trials = self.trials(trained.method, self.reported)
            names = [self.names[label] for label in (*self.world.base.classes, *self.reported.pool.classes)]
            by_class = self.world.base.labels.new_zeros(2, len(names)) if self.by_class else None
            (outcomes,) = trials.run([self.rates[best]], by_class)
            if by_class is not None:
                self.report_classes(names, *by_class.cpu().numpy())
        self.facts["shots"] = fingerprint(trials.shots.cpu().numpy())
        headline = outcomes[HEADLINE].percentages().tolist()
        metrics = {name: _mean(outcomes[name]) for name in METRICS if name in outcomes}
        metrics["ci95"] = 1.96 * stdev(headline) / math.sqrt(len(headline))
        return Scores(metrics, dict(outcomes), showcase(trials, self.reported, self.world.base, self.names))

    def trials(self, method: MulticlassMethod, exam: Exam) -> Trials:
        base, base_queries, novel_queries = (
            Labelled(self.features(subset), subset.labels) for subset in (self.world.base, exam.base, exam.novel)
        )
        axes = (exam.name, self.setting.seed)
        return Trials(
            method,
            base,
            self.features(exam.pool),
            draw_shots(exam.pool.labels, self.shots, exam.trials, *axes),
            self.class_facts[exam.pool.classes],
            base_queries,
            novel_queries,
            self.recipe.features_per_class,
            self.recipe.classifier,
            self.dtype,
            axes,
        )


def _mean(tally: Tally) -> float:
    return 100 * sum(tally.hits) / (tally.count * len(tally.hits))

"""Holds a run's data, and scores noisy-label methods on it."""

import math
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fslbench.datasets.base import Dataset
from fslbench.datasets.image_files import ImageFiles
from fslbench.datasets.memory import remembered
from fslbench.datasets.noise import counted_transition
from fslbench.errors import Diverged
from fslbench.protocols.base import VALIDATION, Examiner, Scores, Setting, Trained
from fslbench.protocols.noisy_labels.data import NoisyData, Scale
from fslbench.protocols.noisy_labels.export import exported
from fslbench.protocols.noisy_labels.method import NoisyLabelMethod
from fslbench.protocols.noisy_labels.suspects import Judged, suspects
from fslbench.protocols.noisy_labels.task import NoisyLabelTask
from fslbench.protocols.serving import Loader
from fslbench.records import CLASSIFIER_NAME, UNPREDICTED_CLASSES, Hits
from fslbench.streams import fingerprint
from fslbench.training.augment import ShiftAndFlip
from fslbench.training.batches import Images

METRICS = {
    "accuracy": "the final model",
    "accuracy_early_stopped": "the epoch chosen on validation data",
    "accuracy_last10": "the literature's 'last': mean of the final 10 epochs",
    "accuracy_best_on_test": "the literature's 'best': chosen on test data, so only a diagnostic",
    "trust_auc": "how well the method's trust scores tell right labels from wrong",
    "suspects_auc": "how well the trust in suspects.csv tells right labels from wrong",
    "transition_error": "Frobenius distance from the estimated noise matrix to the true one",
}
TRAINING, TEST = "training", "test_score"


class NoisyLabelExaminer(Examiner):
    def __init__(
        self, setting: Setting, dataset: Dataset, data: NoisyData, scale: Scale, balanced_draw: int | None
    ) -> None:
        self.setting, self.classes, self.balanced_draw = setting, dataset.classes, balanced_draw
        self.rows, self.observed, self.true_labels = data.rows, data.train.labels, data.true_labels
        test = {TEST: remembered(dataset.load, "test", setting.data_folder)} if setting.split == "test" else {}
        self.reported = TEST if test else VALIDATION

        self.data = fingerprint(*(a for part in (*data.fingerprinted, *test.values()) for a in part.arrays()))
        self.training_data = fingerprint(*data.train.arrays(), *data.validation.arrays())
        self.facts = {
            "training_images": len(data.train),
            "validation_images": len(data.validation),
            "observed_labels": fingerprint(self.observed),
            **data.facts,
        }
        self.transition = data.transition
        if self.true_labels is not None:
            self.facts["realised_noise_rate"] = float(np.mean(self.observed != self.true_labels))
            if self.transition is None:
                self.transition = counted_transition(self.true_labels, self.observed, len(self.classes))

        validation = {VALIDATION: data.validation} if len(data.validation) else {}
        self.parts = {TRAINING: data.train, **validation, **test}
        self.validation_rows, self.mirror, self.shift = data.validation_rows, dataset.mirror, scale.shift
        self.loader = Loader(dataset, setting, scale.file_size, scale.file_margin, scale.streams)
        for part in self.parts.values():
            if isinstance(part.images, ImageFiles) and part.images.contents is None:
                part.images.require()

    @cached_property
    def served(self) -> dict[str, Images]:
        return {name: self.loader.serve(part.images) for name, part in self.parts.items()}

    def load(self) -> None:
        _ = self.served

    def task(self, oracles: tuple[str, ...], epochs: int) -> NoisyLabelTask:
        device = self.setting.runtime.device
        hidden = {
            "noise-rate": lambda: self.facts["realised_noise_rate"],
            "transition-matrix": lambda: torch.tensor(self.transition, dtype=torch.float32, device=device),
        }
        granted = {name: hidden[name]() for name in oracles}
        labels = torch.tensor(self.observed, device=device)
        images = self.served[TRAINING]
        weak = ShiftAndFlip(images.margin or math.ceil(self.shift * images.size), self.mirror)
        return NoisyLabelTask(
            self.setting, granted, images, labels, len(self.classes), weak, epochs, self.balanced_draw
        )

    def monitor(self, method: NoisyLabelMethod, final_stage: bool) -> dict[str, float]:
        names = [name for name in (VALIDATION, TEST) if name in self.parts and (final_stage or name != TEST)]
        return {name: _percent(self._predict(method, name).argmax(axis=1) == self.parts[name].labels) for name in names}

    def score(self, trained: Trained) -> Scores:
        scores = Scores()
        curve = [value for value in trained.curves[self.reported] if value is not None]
        class_scores = self._predict(trained.method, self.reported)
        curve[-1] = self._score_accuracy(class_scores, "accuracy", scores)
        if missing := np.setdiff1d(self.parts[self.reported].labels, scores.arrays["predictions"]).tolist():
            self.facts[UNPREDICTED_CLASSES] = [self.classes[label] for label in missing]
        if self.by_class:
            labels, count = self.parts[self.reported].labels, len(self.classes)
            hits = np.bincount(labels, scores.arrays["predictions"] == labels, count)
            self.report_classes(self.classes, hits, np.bincount(labels, None, count))
        diagnostics = self._score_noise_model(trained.method, scores)
        if trained.selected_epoch is not None:
            trained.rewind()
            class_scores = self._predict(trained.method, self.reported)
            curve[trained.selected_epoch - 1] = self._score_accuracy(class_scores, "accuracy_early_stopped", scores)
        trained.curves[self.reported] = [*curve]  # now agrees with the float32 figures
        scores.metrics["accuracy_last10"] = fmean(curve[-10:])
        if self.reported == TEST:
            scores.metrics["accuracy_best_on_test"] = max(curve)
        scores.metrics |= diagnostics
        if self.reported == TEST:
            self._take_home(trained.method, class_scores, scores)
        return scores

    def _take_home(self, method: NoisyLabelMethod, test_scores: NDArray[np.float32], scores: Scores) -> None:
        """From the epoch that validation chose, if any, which has memorised less than the last."""
        numbered = {TRAINING: ("train", self.rows), VALIDATION: ("validation", self.validation_rows)}
        numbered = {name: split for name, split in numbered.items() if name in self.parts}
        judged = [
            *(Judged.of(s, self.parts[name], self._predict(method, name), r) for name, (s, r) in numbered.items()),
            Judged.of("test", self.parts[TEST], test_scores, np.arange(len(test_scores))),
        ]
        scores.files |= suspects(judged, self.classes, scores.arrays.get("trust"))
        if self.true_labels is not None:
            scores.metrics |= _auc("suspects_auc", self.observed == self.true_labels, judged[0].trust)
        sample = next(self.served.get(VALIDATION, self.served[TEST]).in_order())[:8]
        if saved := exported(method, sample, self.classes, self.loader, self.parts[TRAINING].images):
            scores.files[CLASSIFIER_NAME] = saved

    def _predict(self, method: NoisyLabelMethod, name: str) -> NDArray[np.float32]:
        images = self.served[name]
        scores = torch.cat([method.predict(batch) for batch in images.in_order()])
        return _checked(scores, "predict", len(images), len(self.classes))

    def _score_accuracy(self, class_scores: NDArray[np.float32], metric: str, scores: Scores) -> float:
        predictions = class_scores.argmax(axis=1)
        hits = predictions == self.parts[self.reported].labels
        scores.metrics[metric], scores.outcomes[metric] = _percent(hits), Hits.pack(hits)
        scores.arrays[metric.replace("accuracy", "predictions")] = predictions
        return scores.metrics[metric]

    def _score_noise_model(self, method: NoisyLabelMethod, scores: Scores) -> dict[str, float]:
        metrics, arrays = dict[str, float](), scores.arrays
        arrays |= {"classes": np.array(self.classes), "training_rows": self.rows, "observed_labels": self.observed}
        if (trust := method.trust()) is not None:
            arrays["trust"] = _checked(trust, "trust", len(self.observed))
        if (matrix := method.transition_matrix()) is not None:
            arrays["transition"] = _checked(matrix, "transition_matrix", len(self.classes), len(self.classes))
        if self.true_labels is None or self.transition is None:
            return {}
        arrays |= {"true_labels": self.true_labels, "true_transition": self.transition}
        if trust is not None:
            metrics |= _auc("trust_auc", self.observed == self.true_labels, arrays["trust"])
        if matrix is not None:
            metrics["transition_error"] = float(
                np.linalg.norm(self.transition - np.asarray(arrays["transition"], float))
            )
        return metrics


def _auc(metric: str, right: NDArray[np.bool_], trust: NDArray[Any]) -> dict[str, float]:
    """The chance that a right label is trusted more than a wrong one, if there are both. Ties count half."""
    if right.all() or not right.any():
        return {}
    wrong = np.sort(trust[~right])
    below = sum(int(np.searchsorted(wrong, trust[right], side).sum()) for side in ("left", "right"))
    return {metric: below / (2 * len(wrong) * int(right.sum()))}


def _checked(values: Tensor, source: str, *shape: int) -> NDArray[np.float32]:
    if values.shape != shape:
        raise ValueError(f"{source}() gave the shape {tuple(values.shape)} in all, where {shape} is needed")
    if not values.isfinite().all():
        raise Diverged(f"{source}() gave numbers that are not finite; try a lower learning rate")
    return values.detach().float().cpu().numpy().copy()


def _percent(hits: NDArray[np.bool_]) -> float:
    return 100 * int(hits.sum()) / len(hits)

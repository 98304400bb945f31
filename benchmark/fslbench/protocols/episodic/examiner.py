"""Holds a run's data, and scores episodic methods on it."""

import math
from dataclasses import replace

import numpy as np
import torch

from fslbench.datasets import support_noise
from fslbench.datasets.base import LabelledImages, Labels
from fslbench.datasets.episodes import ClassIndex, Sampling
from fslbench.protocols.base import VALIDATION, Examiner, Scores, Setting, Trained
from fslbench.protocols.episodic.method import QUERY_BATCH, EpisodicMethod
from fslbench.protocols.episodic.scoring import Scorer, questions
from fslbench.protocols.episodic.task import EpisodicTask
from fslbench.protocols.serving import Loader
from fslbench.protocols.subset import Subset
from fslbench.records import Tally
from fslbench.streams import digest, fingerprint

EPISODES = 2000
MONITORED_EPISODES = {False: 500, True: 50}  # by whether the method adapts its network to each
METRICS = {
    "accuracy": "the mean over the episodes, at the epoch chosen on validation classes",
    "ci95": "its 95% interval over the episodes, for this one trained network",
}


class NamedSubset(Subset):
    """Classes that episodes are drawn from."""

    def __init__(self, part: LabelledImages, names: list[str], role: str, loader: Loader, besides: str) -> None:
        super().__init__(part, list(range(len(names))), loader)
        self.index, self.mirror = ClassIndex(part.labels, names, role, besides=besides), loader.dataset.mirror

    def fitted(self, sampling: Sampling) -> Sampling:
        """Validation classes may be fewer than the ways, and then make up an episode together."""
        return replace(sampling, ways=min(sampling.ways, len(self.classes)))


class EpisodicExaminer(Examiner):
    shares_training = True

    def __init__(
        self,
        setting: Setting,
        benchmark: str,
        sampling: Sampling,
        base: NamedSubset,
        observed: Labels,
        monitored: NamedSubset,
        scored: NamedSubset,
        pool: Subset | None,
    ) -> None:
        self.setting, self.benchmark, self.sampling = setting, benchmark, scored.fitted(sampling)
        self.base, self.observed, self.monitored, self.scored, self.pool = base, observed, monitored, scored, pool
        self.episodes, self.monitored_episodes = EPISODES, MONITORED_EPISODES
        support_noise.require(scored.index, self.sampling)
        monitored.index.require(Sampling(2, 1, sampling.queries))
        seen = [base, monitored, *([pool] if pool else [])]
        self.data = digest([subset.identity for subset in (*seen, scored)])
        self.training_data = digest([subset.version for subset in seen], fingerprint(observed), benchmark)
        self.facts = {
            "training_images": len(base),
            "observed_labels": fingerprint(observed),
            "unlabelled_images": len(pool) if pool else 0,
            "scored_classes": len(scored.classes),
            "scored_images": len(scored),
            "episodes": EPISODES,
            "ways": self.sampling.ways,
            "shots": sampling.shots,
            "queries": sampling.queries,
            "wrong_supports": sampling.wrong,
        }
        if wrong := float(np.mean(observed != base.index.labels)):
            self.facts["realised_noise_rate"] = wrong

    def load(self) -> None:
        for subset in (self.base, self.monitored, self.scored):
            _ = subset.images

    def task(self, oracles: tuple[str, ...], epochs: int) -> EpisodicTask:
        images, labels = self.base.images, torch.tensor(self.observed, device=self.setting.runtime.device)
        pool = self.pool.shaped_like(images) if self.pool else images
        granted = dict.fromkeys(oracles, True)
        return EpisodicTask(
            self.setting, granted, images, labels, self.base.index.names, self.base.mirror, epochs, pool
        )

    def monitor(self, method: EpisodicMethod, final_stage: bool) -> dict[str, float]:
        """Of the protocol, only the benchmark enters, so that every test setting can share the trained network."""
        index, wanted = self.monitored.index, self.monitored.fitted(method.validation_sampling())
        queries = self.sampling.queries
        sampling = replace(wanted, shots=min(wanted.shots, int(index.sizes.min()) - queries), queries=queries)
        scorer, count = Scorer(method, self.monitored.images), self.monitored_episodes[method.adapts]
        asked = questions(index, sampling, count, self.benchmark, "monitored", self.setting.seed)
        return {VALIDATION: 100 * float(np.concatenate([scorer.predictions(q) == q.answers for q in asked]).mean())}

    def score(self, trained: Trained) -> Scores:
        trained.rewind()
        method, setting = trained.method, self.setting
        drawn: list[str] = []
        scorer, predicted, answers = Scorer(method, self.scored.images), [], []
        index, classes = self.scored.index, []
        for asked in questions(index, self.sampling, self.episodes, self.benchmark, setting.split, setting.seed):
            if not drawn and QUERY_BATCH not in method.oracles_for(method.params):
                scorer.require_inductive(asked)
            drawn.append(fingerprint(asked.support, asked.queries))
            predicted.append(scorer.predictions(asked).astype(np.int32))
            answers.append(asked.answers.astype(np.int32))
            classes.append(index.labels[asked.queries.ravel()])
        self.facts["drawn_episodes"] = digest(drawn)
        arrays = {"predictions": np.concatenate(predicted), "answers": np.concatenate(answers)}
        hits = arrays["predictions"] == arrays["answers"]
        if self.by_class:
            labels, count = np.concatenate(classes), len(index.names)
            self.report_classes(index.names, np.bincount(labels, hits.ravel(), count), np.bincount(labels, None, count))
        tally = Tally(count=hits.shape[1], hits=hits.sum(axis=1).tolist())
        each = tally.percentages()
        metrics = {"accuracy": float(each.mean()), "ci95": 1.96 * float(each.std(ddof=1)) / math.sqrt(len(each))}
        return Scores(metrics, {"accuracy": tally}, dict(arrays))

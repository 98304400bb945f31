"""The names of episodic protocols, and the data that each stands for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Self, cast

from fslbench.datasets import support_noise
from fslbench.datasets.base import Dataset, LabelledImages
from fslbench.datasets.episodes import Sampling, SupportNoise
from fslbench.datasets.noise import move_from_each_class
from fslbench.datasets.splits import cap_each_class, cut_each_class
from fslbench.errors import UserError, unknown
from fslbench.params import Params
from fslbench.protocols.base import Protocol, Setting
from fslbench.protocols.episodic import benchmarks
from fslbench.protocols.episodic.benchmarks import Benchmark, ClassSet, Reader
from fslbench.protocols.episodic.budgets import SCALES, Scale, budgets
from fslbench.protocols.episodic.examiner import EPISODES, METRICS, EpisodicExaminer, NamedSubset
from fslbench.protocols.episodic.method import QUERY_BATCH, EpisodicMethod
from fslbench.protocols.serving import Loader
from fslbench.protocols.subset import Subset
from fslbench.streams import stream

POOL_SHARE = 1 / 5
MONITORED_IMAGES, MONITORED_PER_CLASS = 8000, 40  # whichever is more
OWN_POOL = "novel"
TRAINING_KINDS = {"sym": "any other base class", "paired": "the next base class"}
SUFFIX = re.compile(r"-(?=(?:train|support|unlabell?ed)\b)")
NOISE = re.compile(r"(train|support)-([a-z]+)-?([0-9]{1,9}(?:\.[0-9]{1,9})?)%?")


@dataclass(frozen=True)
class Corruption:
    kind: str
    percent: Decimal

    def __str__(self) -> str:
        return f"{self.kind}{self.percent.normalize():f}"


class EpisodicProtocol(Protocol):
    name = "DATASET-{N}way{K}shot[-train-{sym,paired}RATE][-unlabelled[-DATASET]][-support-{sym,paired,outlier}RATE]"
    family = EpisodicMethod.family
    version = 1
    headline = "accuracy"
    metrics = METRICS
    oracles = (QUERY_BATCH,)
    recipes = {"fine-tuned": {"lr": 1e-4}, "frozen": {"augment": "none"}}
    scales: Mapping[str, Scale] = SCALES

    def __init__(
        self,
        benchmark: Benchmark,
        ways: int,
        shots: int,
        train: Corruption | None = None,
        support: Corruption | None = None,
        pool: Benchmark | str | None = None,
    ) -> None:
        self.benchmark, self.dataset, self.train, self.pool = benchmark, benchmark.base.dataset, train, pool
        self._base_name = f"{benchmark.name}-{ways}way{shots}shot" + (f"-train-{train}" if train else "")
        if pool:
            self._base_name += "-unlabelled" + (f"-{pool.name}" if isinstance(pool, Benchmark) else "")
        self.name = self._base_name + (f"-support-{support}" if support else "")
        wrong = round(support.percent * shots / 100) if support else 0
        kind = cast(SupportNoise, support.kind if support else "sym")
        self.sampling = Sampling(ways, shots, benchmark.queries, wrong, kind)
        if ways < 2 or shots < 1:
            raise UserError(f"{self.name} is no task; an episode has at least 2 ways and 1 shot")
        if ways > len(benchmark.novel) or len(benchmark.validation) < 2:
            raise UserError(
                f"{self.name} needs {ways} novel and 2 validation classes, and {benchmark.name} has "
                f"{len(benchmark.novel)} and {len(benchmark.validation)}; ask for fewer ways, or another dataset"
            )
        if support and not 0 < wrong < shots:
            raise UserError(
                f"{self.name} would make {wrong} of a class's {shots} supports wrong; choose a rate and shots that "
                f"leave some of each kind, as in {benchmark.name}-{ways}way5shot-support-{kind}40"
            )
        self.budgets = budgets(benchmark, ways, shots, noisy_training=bool(train))
        self.description = " ".join(self._sentences())

    @property
    def base_name(self) -> str:
        return self._base_name

    @classmethod
    def parse(cls, name: str, datasets: Mapping[str, type[Dataset]]) -> Self | None:
        match = re.fullmatch(r"(.+)-([0-9]{1,9})-?ways?-?([0-9]{1,9})-?shots?(-.*)?", name)
        if not match or not (benchmark := benchmarks.find(match[1], datasets)):
            return None
        first, *suffixes = SUFFIX.split(match[4] or "")
        parts = {suffix.partition("-")[0].replace("labeled", "labelled"): suffix for suffix in suffixes}
        if first or len(parts) < len(suffixes):
            raise UserError(f"cannot read the suffixes of {name!r}; each may come once, as in {cls.name}")
        train, support = (
            corruption(parts[where], kinds) if where in parts else None
            for where, kinds in (("train", TRAINING_KINDS), ("support", support_noise.KINDS))
        )
        pool: Benchmark | str | None = OWN_POOL if "unlabelled" in parts else None
        if (other := parts.get("unlabelled", "").partition("-")[2]) and not (pool := benchmarks.find(other, datasets)):
            raise unknown("dataset", other, {*benchmarks.PUBLISHED, *datasets})
        return cls(benchmark, int(match[2]), int(match[3]), train, support, pool)

    @classmethod
    def examples(cls, datasets: Mapping[str, type[Dataset]]) -> list[str]:
        noisy = [*(f"support-{kind}40" for kind in support_noise.KINDS), "train-sym30", "train-sym30-unlabelled"]
        endings = ["1shot", "5shot", *(f"5shot-{suffix}" for suffix in noisy)]
        return [f"{name}-5way{ending}" for name in (*benchmarks.PUBLISHED, "glyphs") for ending in endings]

    def check(self, params: Params) -> None:
        if (trained := getattr(params, "task_ways", self.sampling.ways)) < self.sampling.ways:
            raise UserError(f"task_ways={trained} is too few for {self.name}; leave it out, or raise it")

    def examiner(self, setting: Setting) -> EpisodicExaminer:
        benchmark, scale = self.benchmark, self.scales[setting.budget]
        read = Reader(setting.data_folder, scale.most_images)
        loader = Loader(self.dataset(), setting, scale.file_size, scale.file_margin)

        def named(part: LabelledImages, classes: ClassSet, role: str, was_cut: bool = False) -> NamedSubset:
            return NamedSubset(part, classes.names, role, loader, "the fifth that is set aside" if was_cut else "")

        def cut(part: LabelledImages) -> tuple[LabelledImages, LabelledImages]:
            """What is scored where a pool is set aside, and that pool."""
            scored, pool = cut_each_class(part.labels, POOL_SHARE, benchmark.name, "pool")
            return part[scored], part[pool]

        base, validation = read(benchmark.base), read(benchmark.validation)
        watched = cut(validation)[0]
        most = max(MONITORED_PER_CLASS, MONITORED_IMAGES // len(benchmark.validation))
        watched = watched[cap_each_class(watched.labels, most, benchmark.name, "monitored")]

        testing = setting.split == "test"
        classes, role = (benchmark.novel, "novel") if testing else (benchmark.validation, "validation")
        whole = read(classes) if testing else validation
        scored, pool = whole, None
        if isinstance(self.pool, Benchmark):
            if not (foreign := self.pool.base.without(benchmark.validation, benchmark.novel)):
                raise UserError(f"every base class of {self.pool.name} is held out in {benchmark.name}; use another")
            pool = read(foreign)
        elif self.pool:
            scored, pool = cut(scored)

        observed = base.labels
        if train := self.train:
            random = stream("noise", benchmark.name, train.kind, float(train.percent), setting.seed)
            observed = move_from_each_class(observed, len(benchmark.base), train.percent, train.kind != "sym", random)
        return EpisodicExaminer(
            setting,
            benchmark.name,
            self.sampling,
            named(base, benchmark.base, "base"),
            observed,
            named(watched, benchmark.validation, "validation", was_cut=True),
            named(scored, classes, role, was_cut=len(scored) < len(whole)),
            None if pool is None else Subset(pool.relabelled(0 * pool.labels), [0], loader),
        )

    def _sentences(self) -> list[str]:
        benchmark, sampling = self.benchmark, self.sampling
        sentences = [
            f"{EPISODES:,} {sampling.ways}-way {sampling.shots}-shot episodes of {sampling.queries} queries a class. "
            f"{len(benchmark.base):,} base, {len(benchmark.validation):,} validation and {len(benchmark.novel):,} "
            f"novel classes ({benchmark.source})."
        ]
        if train := self.train:
            sentences.append(f"{train.percent}% of each base class is labelled as {TRAINING_KINDS[train.kind]}.")
        if isinstance(self.pool, Benchmark):
            sentences.append(f"The base images of {self.pool.name} are given without labels.")
        elif self.pool:
            sentences.append("A fifth of the novel images is given without labels, and is not scored.")
        if sampling.wrong:
            sentences.append(f"{sampling.wrong} of each class's supports are {support_noise.KINDS[sampling.noise]}.")
        return sentences


def corruption(suffix: str, kinds: Mapping[str, str]) -> Corruption | None:
    where = suffix.partition("-")[0]
    match = NOISE.fullmatch(suffix)
    kind = {"pair": "paired"}.get(match[2], match[2]) if match else ""
    if not match or kind not in kinds or (percent := Decimal(match[3])) > 100:
        raise UserError(
            f"cannot read the noise -{suffix}; give one of {', '.join(kinds)} and a percentage, as in -{where}-sym40"
        )
    return Corruption(kind, percent) if percent else None

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fslbench
from episodic import examiner_of, short, untrained
from fslbench import EpisodicMethod, LabelledImages, UserError
from fslbench.datasets.episodes import ClassIndex, Sampling
from fslbench.datasets.glyphs import Glyphs
from fslbench.datasets.layout import class_folders
from fslbench.experiments.runner import Runner
from fslbench.protocols.episodic import benchmarks, scoring
from fslbench.registry import installed
from helpers import ROOT

QUICK = {"params": short("protonet", epochs=1), "device": "cpu", "progress": False}


class Untrained(EpisodicMethod):
    name = "untrained"
    Params = fslbench.Params

    def setup(self):
        pass

    def embed(self, images):
        return images.flatten(1)


@pytest.mark.parametrize(
    ("typed", "canonical"),
    [
        ("CIFAR-FS-5-way-1-shot", "cifarfs-5way1shot"),
        ("mini_imagenet-10ways2shots", "miniimagenet-10way2shot"),
        ("cub-5way5shot-support-pair40%", "cub-5way5shot-support-paired40"),
        ("fc100-5way5shot-train-sym0-support-outlier0", "fc100-5way5shot"),
        (
            "glyphs-5way5shot-support-sym20-unlabeled-train-sym12.50",
            "glyphs-5way5shot-train-sym12.5-unlabelled-support-sym20",
        ),
        ("mini2cub-5way1shot-train-sym30-unlabelled-cifar-fs", "mini2cub-5way1shot-train-sym30-unlabelled-cifarfs"),
    ],
)
def test_names_as_people_type_them(typed, canonical):
    assert installed().protocol(typed).name == installed().protocol(canonical).name == canonical


@given(
    st.lists(
        st.sampled_from(["train", "support", "unlabelled", "sym", "sym40", "paired200", "0", "", "cub"]), max_size=5
    )
)
def test_any_suffix_is_read_or_refused(words):
    try:
        protocol = installed().protocol("-".join(["glyphs-5way5shot", *words]))
    except UserError:
        return
    assert installed().protocol(protocol.name).name == protocol.name


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--protocol glyphs-13way1shot", "needs 13 novel and 2 validation classes, and glyphs has 12 and 10"),
        ("--protocol glyphs-5way90shot", r"needs 105 images .*90 shots, 15 queries.* novel class '.' has 100;"),
        ("--protocol glyphs-5way70shot-unlabelled", r"needs 85 images .* has 80 besides the fifth that is set aside;"),
        ("--protocol glyphs-5way1shot --set shots=90", r"needs 105 images .* base class '.' has 100"),
        ("--protocol glyphs-5way1shot --set ways=39", "need 39 base classes, and there are 38"),
        ("--protocol glyphs-1way1shot", "at least 2 ways"),
        ("--protocol glyphs-5way1shot-support-sym40", "0 of a class's 1 supports wrong"),
        ("--protocol glyphs-5way5shot-support-sym95", "5 of a class's 5 supports wrong"),
        ("--protocol glyphs-12way5shot-support-outlier40", "use fewer ways"),
        ("--protocol glyphs-5way5shot-train-outlier40", "one of sym, paired"),
        ("--protocol glyphs-5way5shot-sym40", "cannot read the suffixes"),
        ("--protocol glyphs-5way5shot-unlabelled-cifar1", "did you mean 'cifar10"),
        ("--protocol cifar100-5way5shot", "cifarfs or fc100"),
        ("--protocol omniglot-5way1shot", "glyphs-5way1shot, which needs no download"),
        ("--protocol tieredimagenet-5way1shot", "may not be downloaded"),
        ("--protocol glyphs-6way1shot --method maml --set task_ways=5", "task_ways=5 is too few"),
        ("--protocol digits-sym50", "is an episodic method"),
    ],
)
def test_what_cannot_be_drawn_is_refused_before_training(cli, monkeypatch, options, expected):
    monkeypatch.setattr(EpisodicMethod, "train_step", lambda *_: pytest.fail("it trained"))
    status, _, err = cli(f"run --method protonet {options}")
    assert status == 2
    assert re.search(expected, err.splitlines()[-1])


def test_a_querys_position_tells_nothing():
    class ByPosition(Untrained):
        name = "by-position"
        oracles = ("query-batch",)

        def classify(self, support, queries):
            return torch.eye(5).repeat_interleave(15, 0).expand(len(queries), -1, -1)

    record = fslbench.run(ByPosition, "glyphs-5way1shot", device="cpu")
    each = record.outcomes["accuracy"].percentages()
    assert len(each) == 2000
    assert abs(record.metrics["accuracy"] - 20) < 0.4
    assert record.metrics == pytest.approx({"accuracy": each.mean(), "ci95": 1.96 * each.std(ddof=1) / 2000**0.5})


def test_each_class_takes_each_label_about_equally_often():
    index = ClassIndex(np.arange(400) % 20, list(range(20)), "novel")
    blocks = list(scoring.questions(index, Sampling(5, 1, 15), 2000))
    classes = np.concatenate([index.labels[block.support[..., 0]] for block in blocks])
    counts = np.stack([np.bincount(column, minlength=20) for column in classes.T])
    assert 60 < counts.min() <= counts.max() < 140  # 100 each, with a standard deviation of 10
    for block in blocks:
        assert (
            np.take_along_axis(index.labels[block.support[..., 0]], block.answers, 1) == index.labels[block.queries]
        ).all()


@pytest.mark.usefixtures("few_episodes")
class TestRuns:
    def test_an_undeclared_transductive_method_is_refused(self):
        class Centring(Untrained):
            name = "centring"

            def classify(self, support, queries):
                return super().classify(support, queries - queries.mean(1, keepdim=True))

        with pytest.raises(UserError, match="add 'query-batch'"):
            fslbench.run(Centring, "glyphs-5way1shot")
        Centring.oracles = ("query-batch",)
        assert fslbench.run(Centring, "glyphs-5way1shot").oracles == ["query-batch"]

    def test_episodes_depend_on_the_seed_but_not_on_method_threads_or_batches(self, monkeypatch):
        name = "glyphs-5way5shot-support-sym40"
        first = fslbench.run(Untrained, name, device="cpu")
        monkeypatch.setitem(scoring.BATCH_NUMBERS, "cpu", 100_000)
        threads = torch.get_num_threads()
        torch.set_num_threads(threads + 1)
        try:
            second = fslbench.run(Untrained, name, device="cpu", results_dir="again")
        finally:
            torch.set_num_threads(threads)
        assert (second.outcomes, second.facts) == (first.outcomes, first.facts)
        assert fslbench.run("protonet", name, **QUICK).facts == first.facts
        assert fslbench.run(Untrained, name, seed=1).facts["drawn_episodes"] != first.facts["drawn_episodes"]

    def test_each_image_is_embedded_once(self):
        counts = []

        class Counting(Untrained):
            name = "counting"

            def embed(self, images):
                counts.append(len(images))
                return super().embed(images)

        fslbench.run(Counting, "glyphs-5way5shot")
        assert sum(counts) == 1200

    def test_one_training_serves_other_settings_and_test_time_methods(self, monkeypatch):
        first = fslbench.run("protonet", "glyphs-5way5shot", split="validation", **QUICK)
        monkeypatch.setattr(Runner, "_train_epoch", lambda *_: 1 / 0)
        assert fslbench.run("protonet", "glyphs-12way1shot", **QUICK).curves == first.curves
        for method in ("protonet", "rnnp", "protonet-median"):
            assert fslbench.run(method, "glyphs-5way5shot-support-paired40", **QUICK).status == "ok"
        assert fslbench.run("rnnp", "glyphs-5way5shot-train-sym30", **QUICK).status == "failed"
        assert fslbench.run("rnnp", "glyphs-5way5shot", params=QUICK["params"] | {"shots": 2}).status == "failed"

    def test_novel_images_change_no_training_no_chosen_epoch_and_no_trial(self, monkeypatch):
        def trials(folder):
            study = fslbench.tune("protonet", "glyphs-5way1shot", trials=2, results_dir=folder, **QUICK)
            return study.name, [(trial.params, trial.value) for trial in study.history]

        first, pool = fslbench.run("protonet", "glyphs-5way1shot", **QUICK), Glyphs().load_all(Path())
        tuned = trials("before")
        novel = np.flatnonzero(np.isin(pool.labels, installed().protocol("glyphs-5way1shot").benchmark.novel.classes))
        pool.images[novel] = np.random.default_rng(0).permutation(pool.images[novel])
        monkeypatch.setattr(Glyphs, "load_all", lambda *_: pool)
        monkeypatch.setenv("FSLBENCH_CACHE", "another")
        second = fslbench.run("protonet", "glyphs-5way1shot", **QUICK)
        assert (second.curves, second.selected_epoch) == (first.curves, first.selected_epoch)
        assert second.metrics["accuracy"] < 25 < first.metrics["accuracy"]
        assert second.data != first.data
        assert trials("after") == tuned

    def test_a_method_that_adapts_gets_images_and_its_weights_back(self):
        seen = []

        class Drifting(Untrained):
            name = "drifting"
            adapts = True

            def setup(self):
                self.layer = torch.nn.Linear(1, 1)

            def classify(self, support, queries):
                seen.append((support.shape, self.layer.bias.item(), torch.is_grad_enabled()))
                self.layer.bias.data += 1
                return super().classify(support.flatten(3), queries.flatten(2))

        adapting, fixed = (fslbench.run(method, "glyphs-3way2shot") for method in (Drifting, Untrained))
        assert set(seen) == {((1, 3, 2, 1, 16, 16), seen[0][1], True)}
        assert adapting.outcomes == fixed.outcomes

    def test_a_caveat_reaches_the_terminal_and_the_table_and_episodes_are_drawn(self, cli):
        settings = [f"--set={name}={value}" for name, value in short("dunt", epochs=1).items()]
        _, out, _ = cli("run --method dunt --protocol glyphs-5way5shot-train-sym30", *settings)
        assert "30.0% of the 3,800 training labels are wrong" in out
        assert all("leave open the noise's kind and rate" in text for text in (out, *fslbench.leaderboard().values()))
        assert fslbench.report().keys() == {"curves", "episodes"}

    def test_the_documented_method_runs_and_tunes(self):
        code = (ROOT / "docs/plugins.md").read_text().split("## An episodic method")[1].split("```")[1]
        exec(code.removeprefix("python"), names := {})
        study = fslbench.tune(names["MyMethod"], "glyphs-5way5shot", trials=2, **QUICK)
        assert study.value > 50
        assert [record.facts["scored_classes"] for record in study.records] == [10, 10]

    def test_image_files_and_a_pool_of_another_shape(self, monkeypatch):
        class Files(fslbench.PooledDataset):
            name, classes = "files", tuple(f"class{number}" for number in range(12))

            def load_all(self, folder):
                return class_folders(Path("files"), self.classes)

        for number, name in enumerate(Files.classes):
            Path("files", name).mkdir(parents=True)
            for image in range(22):
                Image.new("RGB", (50, 40), (20 * number, image, 0)).save(f"files/{name}/{image}.png")
        monkeypatch.setitem(installed().classes["dataset"], "files", Files)
        record = fslbench.run("dunt", "files-2way1shot-unlabelled-glyphs", params=short("dunt", epochs=1, episodes=2))
        assert (record.metrics["accuracy"] > 90, record.facts["unlabelled_images"]) == (True, 3800)
        for name, shape in (
            ("files-2way1shot-unlabelled-glyphs", (3, 84, 84)),
            ("glyphs-5way1shot-unlabelled-files", (1, 16, 16)),
        ):
            task = examiner_of(name, budget="paper").task((), 1)
            assert task.images(torch.arange(2)).shape[1:] == task.unlabelled.images(torch.arange(2)).shape[1:] == shape


def pictures(images):
    return {image.tobytes() for image in images.pixels(torch.arange(len(images)))}


@pytest.mark.parametrize(("split", "part", "count"), [("test", "novel", 1200), ("validation", "validation", 1000)])
def test_the_pool_is_a_fifth_of_the_scored_classes_and_is_never_scored(split, part, count):
    name = "glyphs-5way5shot-train-sym30-unlabelled"
    examiner, classes = examiner_of(name, split), getattr(installed().protocol(name).benchmark, part).classes
    pool, scored = pictures(examiner.task((), 1).unlabelled._images), pictures(examiner.scored.images)
    assert (len(pool), len(scored)) == (count // 5, 4 * count // 5)
    assert pool | scored == {image.tobytes() for image in Glyphs().load_all(Path()).of_classes(classes).images}
    assert not pool & pictures(examiner.monitored.images)


def test_a_pool_from_another_benchmark_holds_no_held_out_class():
    for name, other in (("cifarfs", "fc100"), ("miniimagenet", "tieredimagenet")):
        ours, theirs = benchmarks.PUBLISHED[name], benchmarks.PUBLISHED[other].base
        held_out = {*ours.validation.names, *ours.novel.names}
        assert (
            set(theirs.without(ours.validation, ours.novel).names) == set(theirs.names) - held_out != set(theirs.names)
        )


def test_a_task_holds_the_observed_labels_and_no_others():
    examiner = examiner_of("glyphs-5way5shot-train-sym30-unlabelled")
    task, true = examiner.task((), 1), examiner.base.index.labels
    assert (task.labels.numpy() != true).sum() == 30 * 38
    found, due, seen = [], [task], set()
    while due:
        if id(value := due.pop()) not in seen and not isinstance(value, type):
            seen.add(id(value))
            found += [value] if isinstance(value, np.ndarray | torch.Tensor | LabelledImages) else []
            due += vars(value).values() if hasattr(value, "__dict__") else []
    assert [value for value in found if value.dtype in (torch.int64, np.int64)] == [task.labels]
    (batch,) = task.episodes(1, Sampling(5, 2, 3))
    assert (task.labels[batch.queries].view(5, 3) == task.labels[batch.support[0, :, :1]]).all()
    assert not np.array_equal(examiner_of("glyphs-5way5shot-train-sym30", seed=1).observed, examiner.observed)


def test_a_large_dataset_is_thinned_evenly():
    thinned = benchmarks.Reader(Path(), 600)(benchmarks.ClassSet(Glyphs, (3, 7)))
    assert thinned.labels.tolist() == [0] * 10 + [1] * 10


def test_protonet_predicts_as_easyfsl_does(all_real_data, monkeypatch):
    from easyfsl.methods import PrototypicalNetworks

    monkeypatch.setenv("FSLBENCH_DATA", str(all_real_data))
    examiner, method = examiner_of("cifarfs-5way5shot"), untrained("protonet", "cifarfs-5way5shot", episodes=5)
    method.train_epoch(5)
    method.network.eval()
    with torch.no_grad():
        scorer, theirs = scoring.Scorer(method, examiner.scored.images), PrototypicalNetworks()
        for shots in (1, 5):
            (asked,) = scoring.questions(examiner.scored.index, Sampling(5, shots, 15), 200)
            for ours, support, queries in zip(scorer.predictions(asked), asked.support, asked.queries, strict=True):
                theirs.process_support_set(scorer._features[support.ravel()], torch.arange(5).repeat_interleave(shots))
                best = theirs(scorer._features[queries]).topk(2)
                clear = best.values[:, 0] - best.values[:, 1] > 1e-5  # rounding decides a tie
                assert clear.sum() >= 73
                assert np.array_equal(ours[clear], best.indices[clear, 0])

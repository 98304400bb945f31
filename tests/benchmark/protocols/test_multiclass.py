import gc
import types

import numpy as np
import pytest
import torch
from PIL import Image

import fslbench
from few_shot import prepared
from fslbench import MulticlassMethod, UserError
from fslbench.datasets.awa import Awa
from fslbench.datasets.cifar import Cifar100
from fslbench.datasets.glyphs import Glyphs
from fslbench.experiments import runner
from fslbench.protocols.multiclass import trials
from fslbench.protocols.subset import Subset
from fslbench.records import Record
from fslbench.registry import installed
from helpers import ROOT, results_of

pytestmark = pytest.mark.usefixtures("small")
ONE_SHOT, SEMANTIC, SHORT = "glyphs-multiclass-1shot", "glyphs-semantic-1shot", {"epochs": 1, "episodes": 20}


def sizes(split):
    return len(split.base), len(split.novel)


@pytest.mark.parametrize(
    ("dataset", "counts"), [("cifar100", (64, 16, 20)), ("cub", (100, 50, 50)), ("flowers", (62, 20, 20))]
)
def test_chapter_4_has_lins_classes(dataset, counts, samples):
    protocol = installed().protocol(f"{dataset}-multiclass-1shot")
    groups = protocol.final.base, protocol.validation.novel, protocol.final.novel
    assert tuple(map(len, groups)) == counts
    for group, name in zip(groups, ("train", "val", "test"), strict=True):
        listed = (samples / f"splits/fdh_{dataset.replace('flowers', 'flowers102')}/{name}.txt").read_text().split()
        assert {protocol.dataset.classes[label] for label in group} == {n.partition(".")[0].lstrip("0") for n in listed}


def test_chapter_3_has_two_halves_that_share_nothing():
    protocol = installed().protocol("CIFAR100-Semantic-2-shot")
    cv, fin, groups = protocol.validation, protocol.final, np.array(Cifar100.superclasses)
    assert (protocol.name, sizes(cv), sizes(fin)) == ("cifar100-semantic-2shot", (30, 20), (30, 20))
    assert not set(groups[cv.base + cv.novel]) & set(groups[fin.base + fin.novel])
    assert set(np.unique(groups[fin.novel], return_counts=True)[1]) == {2}
    awa = installed().protocol("awa-semantic-1shot")
    assert (sizes(awa.validation), sizes(awa.final), awa.offers) == ((15, 10), (15, 10), {"class-vectors"})
    assert len({*awa.validation.base, *awa.validation.novel, *awa.final.base, *awa.final.novel}) == len(Awa.classes)


def test_a_record_holds_every_metric_and_the_hits_behind_it(tmp_path):
    record = fslbench.run("residual-transfer", ONE_SHOT)
    assert record == Record.read(next(tmp_path.rglob("record.json")))
    hits = {name: np.array(tally.hits) for name, tally in record.outcomes.items()}
    assert [record.outcomes[f"top1_{group}"].count for group in ("novel", "base", "all")] == [240, 760, 1000]
    for top in ("top1", "top5"):
        assert (hits[f"{top}_novel_only"] >= hits[f"{top}_novel"]).all()
        assert (hits[f"{top}_all"] == hits[f"{top}_novel"] + hits[f"{top}_base"]).all()
    assert record.metrics["top1_base"] == pytest.approx(hits["top1_base"].mean() / 7.6)
    assert record.metrics["ci95"] == pytest.approx(1.96 * (hits["top5_novel"] / 2.4).std(ddof=1) / 3**0.5)
    assert record.facts["classifier_lr"] == 1e-3  # the other rate learns next to nothing
    assert record.facts["shots"] == fslbench.run("cosine-means", ONE_SHOT).facts["shots"]


def test_methods_and_shot_counts_share_what_is_trained(monkeypatch):
    monkeypatch.setenv("FSLBENCH_CACHE", "fresh")
    train, trained = runner.Runner._train_epoch, []
    monkeypatch.setattr(runner.Runner, "_train_epoch", lambda s, m, *more: trained.append(m.name) or train(s, m, *more))
    first = fslbench.run("cgan", ONE_SHOT, params=SHORT, split="validation")
    fslbench.run("cosine-means", ONE_SHOT)
    monkeypatch.setattr(fslbench.Network, "features", None)  # by now all features are cached
    again = fslbench.run("cgan", "glyphs-multiclass-5shot", params=SHORT)
    assert trained == ["extractor"] * 3 + ["cgan"]
    assert (again.status, again.curves) == ("ok", first.curves)


@pytest.mark.parametrize("name", [ONE_SHOT, SEMANTIC])
def test_test_images_change_no_weight_and_no_choice(name, monkeypatch, tmp_path):
    def run(folder):
        record = fslbench.run("cgan", name, params=SHORT, results_dir=folder)
        weights = torch.load(next((tmp_path / folder).rglob("weights.pt")))
        return record, weights, fslbench.run("cgan", name, params=SHORT, results_dir=folder, split="validation")

    record, weights, validation = run("before")
    protocol = installed().protocol(name)
    parts = type(protocol).parts

    def scrambled(self, dataset, setting):
        train, test = parts(self, dataset, setting)
        final = np.isin(test.labels, protocol.final.base + protocol.final.novel)
        test.images[final] = 255 - test.images[final][::-1]
        return train, test

    monkeypatch.setattr(type(protocol), "parts", scrambled)
    other, other_weights, other_validation = run("after")
    assert other.metrics["top1_all"] < record.metrics["top1_all"] - 20
    assert (other.facts, other.curves) == (record.facts, record.curves)
    torch.testing.assert_close(other_weights, weights, atol=0, rtol=0)
    assert (other_validation.data, results_of(other_validation)) == (validation.data, results_of(validation))
    assert record.facts["validation_by_lr"] == validation.facts["validation_by_lr"]


def test_a_task_leads_to_no_other_class():
    examiner, method = prepared("baseline", ONE_SHOT)
    seen, waiting = {}, [method]
    while waiting:
        if id(item := waiting.pop()) not in seen and not isinstance(item, type | types.ModuleType | types.FunctionType):
            seen[id(item)] = item
            waiting += gc.get_referents(item)
    assert not any(isinstance(item, Subset | type(examiner)) for item in seen.values())
    lengths = {len(item) for item in seen.values() if isinstance(item, torch.Tensor)}
    assert lengths == {38 * 76, 38}


def test_the_size_of_a_stack_changes_no_figure(monkeypatch):
    whole = fslbench.run("residual-transfer", ONE_SHOT, precision="float32", split="validation")
    monkeypatch.setitem(trials.STACK_SIZE, "cpu", 1)
    single = fslbench.run("residual-transfer", ONE_SHOT, precision="float32", split="validation", results_dir="single")
    assert single.metrics == pytest.approx(whole.metrics, abs=0.3)


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("sghnet --protocol cub-multiclass-1shot", ["needs class-vectors", "cifar100-semantic-1shot", "fdhnet"]),
        ("analogy --set superclass=true --protocol awa-semantic-1shot", ["superclasses", "glyphs-semantic", "sghnet"]),
        ("ce --protocol cub-multiclass-1shot", ["noisy-labels method", "cgan, analogy", "digits-clean"]),
        ("fdhnet --protocol digits-sym50", ["multiclass method", "ce, ce-ema", "glyphs-multiclass-1shot"]),
        ("baseline --protocol cub-semantic-1shot", ["cub has no class vectors", "cifar100, awa, glyphs"]),
        ("baseline --protocol glyphs-multiclass-0shot", ["no shot"]),
        ("baseline --protocol glyphs-multiclass-81shot", ["needs 81 training images of the class", "has 80"]),
    ],
)
def test_what_cannot_run_is_refused_in_one_line(cli, line, parts):
    status, out, err = cli(f"run --method {line}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert all(part in err for part in parts)


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [
        ("hallucinate", lambda self, shots, count: shots.features[:, 0], "hallucinate() gave the shape (10, 128)"),
        (
            "hallucinate",
            lambda self, shots, count: shots.features / 0,
            "hallucinate() gave numbers that are not finite",
        ),
        ("embed", lambda self, features: features[:1], "embed() gave the shape (1, 128)"),
        ("predict", lambda self, novel, queries: queries, "predict() gave the shape (352, 128)"),
    ],
)
def test_a_faulty_method_fails_with_the_cause(name, body, cause):
    record = fslbench.run(type("Faulty", (MulticlassMethod,), {"name": "faulty", name: body}), ONE_SHOT)
    assert cause in record.error


def test_the_manuals_example_runs():
    code = (ROOT / "docs/plugins.md").read_text().split("## A multi-class method")[1].split("```")[1]
    exec(code.removeprefix("python"), names := {})
    assert fslbench.run(names["MyMethod"], ONE_SHOT).metrics["top1_novel"] > 30


@pytest.mark.parametrize("name", [ONE_SHOT, SEMANTIC])
def test_the_paper_recipes_learn(name, monkeypatch):
    monkeypatch.setattr("fslbench.protocols.multiclass.protocol.PAPER_EXTRACTOR", {"epochs": 4})
    record = fslbench.run("cgan", name, budget="paper", backbone="compact", params=SHORT, split="validation")
    assert record.facts["extractor_accuracy"] > 30
    assert record.metrics["top1_novel_only"] > 20


def test_more_episodes_than_the_budget_allows_are_not_ranked():
    assert not fslbench.run("baseline-embed", ONE_SHOT, params={"epochs": 1, "episodes": 241}).within_budget


def test_image_files_run_from_end_to_end(tmp_path):
    """Glyphs saved in the layout of CUB, three or four classes to a character."""
    root, glyphs = tmp_path / "data/CUB_200_2011", Glyphs().load_all(tmp_path).images[..., 0]
    names = [f"{label + 1:03}.Bird/{index}.png" for label in range(200) for index in range(4)]
    for number, name in enumerate(names):
        (path := root / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(glyphs[number // 4 % 60 * 100 + number // 240 * 4 + number % 4]).save(path)
    (root / "images.txt").write_text("".join(f"{number} {name}\n" for number, name in enumerate(names, 1)))
    (root / "image_class_labels.txt").write_text("".join(f"{n} {int(name[:3])}\n" for n, name in enumerate(names, 1)))
    record = fslbench.run("cosine-means", "cub-multiclass-2shot")
    assert (record.facts["training_images"], record.outcomes["top5_novel"].count) == (200, 50)
    assert record.metrics["top5_novel"] > 10  # chance is 3.3
    assert np.load(next(tmp_path.rglob("predictions.npz")))["classes"][0] == "014.Bird"
    (root / "images/001.Bird/0.png").unlink()
    with pytest.raises(UserError, match=r"001.Bird/0.png is missing"):
        fslbench.run("cosine-means", "cub-multiclass-2shot")


def test_cifar100_is_cut_480_to_120(all_real_data, monkeypatch):
    protocol = installed().protocol("cifar100-multiclass-1shot")
    runtime = types.SimpleNamespace(device=torch.device("cpu"), dtype=torch.float32)
    setting = types.SimpleNamespace(
        budget="quick",
        backbone=installed().backbone("compact"),
        split="test",
        runtime=runtime,
        data_folder=all_real_data,
    )
    world = protocol.examiner(setting).world
    subsets = [world.base, world.held_out, *world.validation.subsets()[:2], *world.final.subsets()]
    assert [set(subset.labels.bincount().tolist()) for subset in subsets] == [
        {n} for n in (456, 24, 480, 120, 480, 120, 120)
    ]


def test_the_report_draws_hallucinations(cli, monkeypatch):
    monkeypatch.setattr("fslbench.protocols.multiclass.showcase.POINTS", 4)
    for method, params, pictures in (("baseline", {}, []), ("fdhnet", SHORT, ["curves", "nearest"])):
        fslbench.run(method, ONE_SHOT, params=params)
        paths = fslbench.report(method=method)
        assert sorted(paths) == sorted(["tsne", "isomap", *pictures])
        assert all(np.asarray(Image.open(path).convert("L")).std() > 5 for path in paths.values())
    arrays = np.load(paths["tsne"].with_name("predictions.npz"))
    assert arrays["images_reference"].shape == arrays["images_nearest"].shape == (10, 16, 16, 1)
    assert arrays["points_appearance"].shape == (5 * (4 + 4 + 1), 128)
    assert "| top5_novel | top1_base |" in cli("leaderboard")[1]

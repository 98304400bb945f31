"""Backbones that start from trained weights, fine-tuned or frozen."""

import argparse
import csv
import hashlib
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import constants, try_to_load_from_cache
from safetensors.torch import save_file

import fslbench
from fslbench import UserError
from fslbench.datasets.cifar import Cifar10
from fslbench.experiments.lookup import find_backbone
from fslbench.training import frozen
from fslbench.training.backbones import Compact
from helpers import weights_of
from own_images import describe, picture, save, write_folders, write_table

HUB = constants.HF_HUB_CACHE  # the user's own, before the tests hide it
RESNET = "timm:resnet18.a1_in1k"
SHORT = {"epochs": 5, "batch_size": 16}


@pytest.fixture
def mine():
    torch.save((network := Compact(3, 16)).state_dict(), "mine.pt")
    return network


@pytest.fixture
def resnet(monkeypatch):
    if not try_to_load_from_cache("timm/resnet18.a1_in1k", "model.safetensors", cache_dir=HUB):
        pytest.skip(f"needs weights: run `fslbench prepare --protocol digits-clean --backbone {RESNET}`")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", HUB)


@pytest.fixture
def extracted(monkeypatch):
    counts, extract = [], frozen.Extractor.__call__
    monkeypatch.setattr(
        frozen.Extractor, "__call__", lambda self, batch: counts.append(len(batch)) or extract(self, batch)
    )
    return counts


WRAPPERS = {
    "plain": lambda state: state,
    "DataParallel": lambda state: {f"module.{key}": value for key, value in state.items()},
    "Lightning": lambda state: {"epoch": 3, "state_dict": {f"net.{key}": value for key, value in state.items()}},
    "with its classifier": lambda state: {**state, "fc.weight": torch.zeros(7, 128)},
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_a_checkpoint_loads_however_it_is_wrapped(mine, wrapper, suffix):
    state = WRAPPERS[wrapper](mine.state_dict())
    (torch.save if suffix == ".pt" else save_file)(
        state if suffix == ".pt" else state.get("state_dict", state), f"w{suffix}"
    )
    assert torch.equal(weights_of(find_backbone("compact", f"w{suffix}")(3, 16)), weights_of(mine))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda state: {key: value for key, value in state.items() if key != "layers.3.weight"},
            r"missing: \S*3.weight",
        ),
        (lambda state: {**state, "layers.99.weight": torch.ones(1)}, r"unexpected: \S*99.weight"),
        (lambda state: {**state, "layers.0.weight": torch.ones(32, 1, 2, 2)}, r"\[32, 1, 2, 2\] for \[32, 3, 2, 2\]"),
        (lambda state: {"a": state, "b": Compact(3, 16).state_dict()}, "several networks"),
        (lambda state: {**state, "options": argparse.Action([], "")}, "not safe to load"),
    ],
)
def test_keys_that_do_not_match_are_refused(mine, change, message):
    write_folders()
    torch.save(change(mine.state_dict()), "bad.pt")
    with pytest.raises(UserError, match=message):
        fslbench.run("ce", describe(), weights="bad.pt")


def test_one_of_several_networks_is_named_after_a_colon(mine):
    torch.save({"student": Compact(3, 16).state_dict(), "teacher": mine.state_dict()}, "both.pt")
    assert torch.equal(weights_of(find_backbone("compact", "both.pt:teacher")(3, 16)), weights_of(mine))


def test_a_run_starts_from_the_weights_and_is_ranked_by_their_hash(mine):
    class Watched(fslbench.NoisyLabelMethod):
        name = "watched"

        def setup(self):
            super().setup()
            starts.append(torch.equal(weights_of(self.network.body), weights_of(mine)))

    starts, file = [], describe()
    write_folders()
    first = fslbench.run(Watched, file, weights="mine.pt", params=SHORT)
    assert first.backbone == f"compact+weights-{hashlib.sha256(Path('mine.pt').read_bytes()).hexdigest()[:12]}"
    assert fslbench.run(Watched, file, weights=Path("mine.pt").rename("moved.pt"), params=SHORT) == first
    assert fslbench.Classifier().probabilities(["images/dog/1-0.png"]).shape == (1, 3)
    fslbench.run(Watched, file, params=SHORT)
    assert starts == [True, False]
    assert fslbench.leaderboard()["my"].count("## Budget") == 2


def test_a_runs_own_weights_serve_another():
    fslbench.run("ce", "digits-clean", params={"epochs": 4})
    (saved,) = Path("results").rglob("classifier.safetensors")
    assert fslbench.run("ce", "digits-sym50", weights=saved, frozen=True, params=SHORT).metrics["accuracy"] > 90


def test_frozen_features_are_computed_once_for_every_method_seed_and_label_edit(mine, extracted):
    write_table(rows := write_folders())
    options = {"protocol": describe(labels="labels.csv"), "weights": "mine.pt", "frozen": True, "params": SHORT}
    assert fslbench.run("ce", **options).backbone.endswith("+frozen")
    assert sum(extracted) == 60
    write_table([(rows[0][0], "dog"), *rows[1:]])
    assert fslbench.run("gce", seed=1, **options).status == "ok"
    save(picture(0, 99), f"images/{rows[1][0]}")
    fslbench.run("gce", **options)
    assert sum(extracted) == 61


def test_what_cannot_be_frozen_says_so(mine):
    with pytest.raises(UserError, match="random weights"):
        fslbench.run("ce", "digits-sym20", frozen=True)
    with pytest.raises(UserError, match=r"dm-augdesc needs pixels.*--frozen"):
        fslbench.run("dm-augdesc", "digits-sym20", weights="mine.pt", frozen=True)


def test_a_misspelt_timm_name_gets_a_suggestion():
    with pytest.raises(UserError, match=f"did you mean '{RESNET}'"):
        fslbench.run("ce", "digits-sym20", backbone="timm:resnet18.a1_in1kk", frozen=True)


def test_timm_gets_images_as_its_own_transform_would_give_them(resnet):
    import timm

    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs) | {"crop_pct": 1})
    image, ours = picture(0, 0, 224), find_backbone(RESNET, frozen=True).extractor(3, 224).eval()
    with torch.no_grad():
        features = ours(torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255)
        assert torch.allclose(features, theirs(transform(image)[None]), atol=1e-4)


@pytest.mark.parametrize("is_frozen", [True, False])
def test_timm_learns_real_images_from_few_and_classifies_new_ones(resnet, real_data, is_frozen):
    from PIL import Image

    cifar = Cifar10().load("test", real_data)
    for name in ("automobile", "bird", "ship"):
        for row, pixels in enumerate(cifar.of_classes([Cifar10.classes.index(name)]).images[:60]):
            save(Image.fromarray(pixels), f"{'images' if row < 50 else 'new'}/{name}/{row}.png")
    record = fslbench.run("ce", describe(), backbone=f"{RESNET}@64", frozen=is_frozen, params=SHORT)
    least = 70 if is_frozen else 50  # chance is 33, and fine-tuning gets only 35 steps
    assert record.metrics["accuracy_early_stopped"] > least
    classifier = fslbench.Classifier()
    assert 100 * np.mean([one.label in one.path for one in classifier.predict("new")]) > least
    with classifier.path.with_name("suspects.csv").open() as file:
        rows = list(csv.DictReader(file))
    again = classifier.predict([f"images/{row['path']}" for row in rows])
    assert np.mean([one.label == row["suggested_label"] for one, row in zip(again, rows, strict=True)]) > 0.98


def test_few_shot_families_run_on_frozen_features(mine, small, few_episodes):
    write_folders(classes=[f"kind{n}" for n in range(14)], count=10)
    options = {"backbone": "compact", "weights": "mine.pt", "frozen": True}
    episodic = describe(family="episodic", ways=3, queries=4)
    assert fslbench.run("protonet", episodic, params={"epochs": 1, "episodes": 5}, **options).metrics["accuracy"] > 70
    assert fslbench.run("cosine-means", describe(family="multiclass"), **options).metrics["top1_novel_only"] > 60
    assert fslbench.report()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_classifier_from_cuda_works_on_a_cpu(mine, is_frozen):
    write_folders()
    assert fslbench.run("gce", describe(), weights="mine.pt", frozen=is_frozen, device="cuda").status == "ok"
    files = sorted(Path("images").rglob("*.png"))
    on_cpu, on_gpu = (fslbench.Classifier(device=device).probabilities(files) for device in ("cpu", "cuda"))
    assert np.abs(on_cpu - on_gpu).max() < 0.05


def test_checkpoint_with_training_arguments_and_scores_loads(mine):
    metadata = {"args": argparse.Namespace(lr=0.1, output=Path("runs")), "best": np.float64(0.5)}
    torch.save({"state_dict": mine.state_dict(), **metadata}, "best.pth.tar")
    assert torch.equal(weights_of(find_backbone("compact", "best.pth.tar")(3, 16)), weights_of(mine))


def test_resnet50_with_weights_needs_no_download():
    from torchvision.models import resnet50

    torch.save((expected := resnet50()).state_dict(), "resnet50.pt")
    actual = find_backbone("resnet50-imagenet", "resnet50.pt")(3, 32)
    assert torch.equal(actual.network.layers.conv1.weight, expected.conv1.weight)


@pytest.mark.parametrize("name", ["deit_tiny_distilled_patch16_224", "legacy_seresnet18"])
def test_timm_checkpoint_loads_at_another_size_whatever_its_classifier_is_called(name):
    import timm

    torch.save(timm.create_model(name, num_classes=3).state_dict(), "timm.pt")
    options = {"img_size": 64} if name.startswith("deit") else {}
    expected = timm.create_model(
        name, pretrained=True, pretrained_cfg_overlay={"file": "timm.pt", "num_classes": 3}, num_classes=0, **options
    )
    actual = find_backbone(f"timm:{name}@64", "timm.pt")(3, 64).network.model
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


def test_timm_network_rejects_an_image_size_that_is_too_small():
    with pytest.raises(UserError, match="--backbone timm:inception_v3@299"):
        find_backbone("timm:inception_v3").base.blank(3, 64)


def test_frozen_network_is_built_once_for_all_splits(mine, monkeypatch):
    instances, initialise = [], frozen.Extractor.__init__
    monkeypatch.setattr(frozen.Extractor, "__init__", lambda *arguments: instances.append(initialise(*arguments)))
    write_folders()
    fslbench.run("ce", describe(), weights="mine.pt", frozen=True, params=SHORT)
    assert len(instances) == 1

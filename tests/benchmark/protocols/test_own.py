"""Protocols in TOML files."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fslbench
from fslbench import UserError
from fslbench.datasets.cifar import Cifar10
from fslbench.datasets.digits import Digits
from fslbench.datasets.own.listing import PART_NAMES
from fslbench.protocols.noisy_labels.data import split_rows
from fslbench.protocols.own.description import Description
from fslbench.records import GIVEN_LABELS
from helpers import results_of
from own_images import collection_of, describe, parts_of, picture, save, write_folders, write_table

SHORT = {"epochs": 4, "batch_size": 16}
CLEAN = 'images = "data/é"\ntest = 0.25\nnoise = "sym20"\nsplit_seed = 3\n'
FORMS = {
    "Notepad": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Notepad's Unicode": CLEAN.encode("utf-16"),
    "Windows' code page": CLEAN.encode("cp1252"),
    "comments and indents": "# mine\n\n" + CLEAN.replace("\n", "  # so\n  "),
    "other spellings": CLEAN.replace("images", "Folder").replace("split_seed", "Split-Seed").replace("sym", "SYM-"),
    "a percentage": CLEAN.replace("0.25", '"25%"'),
    "a bare percentage": CLEAN.replace("0.25", "25"),
    "backslashes": CLEAN.replace('"data/é"', "'.\\data\\é\\'"),
}


def described(content):
    Path("my.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Description.read(Path("my.toml"))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_file_means_the_same(form):
    read = described(FORMS[form])
    assert (read.images, read.test, read.noise, read.split_seed) == (Path("data/é").absolute(), 0.25, "sym20", 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "names no data"),
        ("images = photos", "line 1"),
        ('imgaes = "a"', "did you mean 'images'"),
        ('images = "C:\\Users\\me"', "write paths with /"),
        ('images = "data\\train"', "write paths with /"),
        ('[protocol]\nimages = "a"', r"heading \[protocol\]"),
        ('images = "a"\nfolder = "b"', "mean the same"),
        ('images = "a"\nways = 3', 'set family = "episodic"'),
        ('images = "a"\ngroup_column = "b"', "needs a table"),
        ('images = "a"\ntest = 0.6\nvalidation = 0.5', "nothing for training"),
        ('images = "a"\nfamily = "other"', "family = 'other'"),
        ("#" * 1_000_001, "which is the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_in_the_file_is_named(content, message):
    with pytest.raises(UserError, match=message):
        described(content)


def test_a_run_reports_each_class_and_says_which_labels_it_is_scored_against(cli):
    write_folders(classes=("cat", "dog", "<b>|fox"))
    Path("elsewhere").mkdir()
    line = (
        "run --method ce --set epochs=6 --set batch_size=16 --protocol",
        describe("elsewhere/pets.toml", images="../images"),
    )
    status, out, _ = cli(*line)
    assert status == 0
    assert GIVEN_LABELS in out
    assert "<b>|fox" in out
    result = json.loads(cli(*line, "--json")[1])
    assert (result["protocol"], result["scored_labels"], result["metrics"]["accuracy"]) == ("pets", "given", 100)
    assert result["class_accuracy"] == {name: {"accuracy": 100, "scored": 4} for name in ("cat", "dog", "<b>|fox")}
    assert GIVEN_LABELS in fslbench.leaderboard()["pets"]


def test_clean_test_labels_are_not_called_doubtful(cli):
    write_folders()
    _, out, err = cli("run --method ce --set epochs=1 --protocol", describe(clean_test=True))
    assert GIVEN_LABELS not in out + err + fslbench.leaderboard()["my"]


def test_a_corrected_label_or_an_edited_image_is_another_experiment():
    write_table(rows := write_folders())
    first = fslbench.run("ce", file := describe(labels="labels.csv"), params=SHORT)
    write_table(rows[::-1])
    assert fslbench.run("ce", file, params=SHORT) == first
    write_table([(rows[0][0], "dog"), *rows[1:]])
    second = fslbench.run("ce", file, params=SHORT)
    save(picture(0, 99), f"images/{rows[1][0]}")
    assert len({first.data, second.data, fslbench.run("ce", file, params=SHORT).data}) == 3


def test_synthetic_noise_touches_only_training_labels():
    write_folders(count=60)
    record = fslbench.run("ce", describe(noise="symother30"), params=SHORT)
    assert record.protocol == "my-symother30"
    assert 0.2 < record.facts["realised_noise_rate"] < 0.4
    assert record.metrics["accuracy"] > 90


def test_tuning_never_opens_the_users_test_images(no_workers):
    write_folders("images/train")
    write_folders("images/test", count=2, first=30)
    Path("images/test/cat/0-30.png").write_text("broken")
    assert fslbench.tune("ce", describe(), trials=2, params=SHORT).value > 60


def test_a_sweep_takes_the_file_to_its_workers_and_the_tuned_run_finds_the_study(cli):
    write_folders()
    common = "--set=epochs=2", "--protocol", describe("my pets.toml")
    status, out, err = cli("sweep --method ce --seeds 2 --workers 1 --json", *common)
    assert (status, [json.loads(line)["protocol"] for line in out.splitlines()]) == (0, ["my-pets"] * 2), err
    status, _, err = cli("run --method ce --tuned", *common)
    assert status == 2
    assert shlex.join(["--protocol", "my pets.toml"]) in err
    assert cli("tune --method ce --trials 2", *common)[0] == cli("run --method ce --tuned", *common)[0] == 0


def test_episodes_are_drawn_from_new_classes(few_episodes):
    write_folders(classes=[f"kind{n}" for n in range(14)], count=16)
    file = describe(family="episodic", ways=3, shots=2, queries=4, noise="sym20")
    record = fslbench.run("protonet", file, params={"epochs": 1, "episodes": 10})
    assert record.protocol == "my-3way2shot-train-sym20"
    assert record.metrics["accuracy"] > 70
    classes = record.facts["class_accuracy"].values()
    assert len(classes) == 3
    assert np.mean([entry["accuracy"] for entry in classes]) == pytest.approx(record.metrics["accuracy"])


def test_too_few_classes_for_episodes_are_refused():
    write_folders()
    with pytest.raises(UserError, match="5 novel classes"):
        fslbench.run("protonet", describe(family="episodic"))


def test_multiclass_takes_the_users_novel_classes(small):
    names = [f"kind{n}" for n in range(12)]
    rows = write_folders(classes=names, count=10)
    write_table([(*row, "novel" if row[1] in names[:3] else "base") for row in rows], "path,label,split")
    record = fslbench.run("cosine-means", describe(family="multiclass", labels="labels.csv", shots=2))
    assert (record.protocol, record.facts["novel_classes"]) == ("my-multiclass-2shot", 3)
    assert record.metrics["top1_novel_only"] > 60
    assert set(names[:3]) <= set(record.facts["class_accuracy"])


def test_an_own_protocol_gets_no_published_figures():
    write_folders()
    fslbench.run("ce", describe(name="cifar10", noise="sym50"), params={"epochs": 1})
    assert "Published" not in fslbench.leaderboard()["cifar10-sym50"]


def test_handwritten_digits_are_not_taken_for_copies_of_each_other():
    digits = Digits().load_all(Path())
    for row, (pixels, label) in enumerate(zip(digits.images, digits.labels, strict=True)):
        save(Image.fromarray(pixels[..., 0]), f"images/{label}/{row}.png")
    found = collection_of()
    assert len(set(found.copies)) > 0.99 * len(digits)
    assert np.bincount(list(parts_of(found).values())) / len(digits) == pytest.approx([0.7, 0.1, 0.2], abs=0.01)


@pytest.mark.usefixtures("narrow")
def test_cifar_as_png_files_gives_the_built_in_result(real_data, monkeypatch):
    """On the first twenty-fifth of each part. `tests/speed/folders.py cifar10` compares the whole."""
    parts = {part: Cifar10().load(part, real_data) for part in ("train", "test")}
    parts = {name: part[np.arange(len(part) // 25)] for name, part in parts.items()}
    monkeypatch.setattr(Cifar10, "load", lambda self, part, folder: parts[part])
    train, validation = split_rows(parts["train"].labels, "cifar10", None)
    for name, part in zip(PART_NAMES, (parts["train"][train], parts["train"][validation], parts["test"]), strict=True):
        for row, (pixels, label) in enumerate(zip(part.images, part.labels, strict=True)):
            save(Image.fromarray(pixels), f"images/{name}/{Cifar10.classes[label]}/{row}.png", compress_level=0)
    file = describe(name="cifar10", noise="sym50", mean=Cifar10.mean, std=Cifar10.std)
    ours, built_in = (fslbench.run("ce", protocol, params={"epochs": 2}) for protocol in (file, "cifar10-sym50"))
    assert results_of(ours) == results_of(built_in)

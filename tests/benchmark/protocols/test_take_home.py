"""What a noisy-label run leaves for its user: the doubtful labels, and the classifier."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import fslbench
from fslbench import UserError
from fslbench.experiments.lookup import find_method
from helpers import short
from own_images import describe, picture, save, write_folders, write_table

SHORT = {"epochs": 6, "batch_size": 16}


def taken(name):
    (path,) = Path("results").rglob(name)
    return path


def suspects():
    return list(csv.DictReader(io.StringIO(taken("suspects.csv").read_text(encoding="utf-8-sig"))))


def test_wrong_labels_head_the_list_in_whichever_split_they_lie():
    rows = write_folders(classes=("cat", "dog", "=fox()"), count=40)
    splits = ["train"] * 6 + ["val", "test"]
    wrong = {rows[n][0] for n in (0, 6, 7)}
    write_table(
        [(path, "dog" if path in wrong else label, splits[n % 8]) for n, (path, label) in enumerate(rows)],
        "path,label,split",
    )
    fslbench.run("gce", describe(labels="labels.csv"), params=SHORT)
    ranked = suspects()
    assert len({row["path"] for row in ranked}) == len(rows)
    assert {row["path"] for row in ranked[:3]} == wrong
    assert {(row["given_label"], row["suggested_label"]) for row in ranked[:3]} == {("dog", "cat")}
    assert {row["split"] for row in ranked[:3]} == {"train", "validation", "test"}
    trust = [float(row["trust"]) for row in ranked]
    assert trust == sorted(trust)
    assert {row["given_label"] for row in ranked} == {"cat", "dog", "'=fox()"}

    sheet = np.asarray(Image.open(taken("suspects.png")), int)
    first = np.asarray(Image.open(f"images/{ranked[0]['path']}").resize((96, 96)))
    assert np.abs(sheet[45:141, 8:104] - first).mean() < 3

    mended = fslbench.run(
        "gce", describe(labels=str(taken("suspects.csv")), label_column="suggested_label"), params=SHORT
    )
    assert mended.metrics["accuracy"] == 100


def test_the_auc_is_that_of_the_table():
    record = fslbench.run("gce", "digits-sym50", params={"epochs": 3})
    arrays, trust = np.load(taken("predictions.npz")), {row["path"]: float(row["trust"]) for row in suspects()}
    right = arrays["true_labels"] == arrays["observed_labels"]
    expected = roc_auc_score(right, [trust[f"train/{row}"] for row in arrays["training_rows"]])
    assert record.metrics["suspects_auc"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["ce", "ce-ema", "dividemix", "f-correction"])
def test_the_classifier_repeats_the_runs_own_suggestions(name):
    write_folders(count=30, side=40)
    method = find_method(name)
    fslbench.run(method, describe(noise="sym50", size=20), params=short(method, batch_size=16))
    predictions = fslbench.Classifier().predict([f"images/{row['path']}" for row in suspects()])
    assert [one.label for one in predictions] == [row["suggested_label"] for row in suspects()]
    for one, row in zip(predictions, suspects(), strict=True):
        assert one.label != row["given_label"] or one.confidence == pytest.approx(float(row["trust"]), abs=1e-4)


def test_new_images_are_classified_without_the_data(cli):
    write_folders()
    fslbench.run("ce", describe(), params=SHORT)
    taken("classifier.safetensors").rename("pets.safetensors")
    Path("images").rename("gone")
    for kind in range(3):
        save(picture(kind, 99, 50), f"new/{kind}.JPG")
    status, out, _ = cli("predict pets.safetensors new")
    assert status == 0
    assert [row[:2] for row in csv.reader(io.StringIO(out))] == [
        ["path", "label"],
        *([f"new/{kind}.JPG", name] for kind, name in enumerate(("cat", "dog", "fox"))),
    ]
    assert json.loads(cli("predict pets.safetensors new/1.JPG --json")[1])["label"] == "dog"
    status, _, err = cli("predict pets.safetensors nowhere.png")
    assert (status, "nowhere.png" in err.splitlines()[-1]) == (2, True)


def test_a_method_that_is_no_plain_network_saves_no_classifier():
    class Shifted(fslbench.NoisyLabelMethod):
        name = "shifted"

        def predict(self, images):
            return self.network(images).roll(1, dims=1)

    assert fslbench.run(Shifted, "digits-sym20", params={"epochs": 1}).status == "ok"
    with pytest.raises(UserError, match=r"holds no classifier\.safetensors"):
        fslbench.Classifier()


def test_a_damaged_classifier_is_named():
    Path("mine.safetensors").write_bytes(b"no tensors")
    with pytest.raises(UserError, match=r"mine\.safetensors is no classifier"):
        fslbench.Classifier("mine.safetensors")

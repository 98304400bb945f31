"""Files that earlier releases wrote. The study of format 1 is tested in experiments/test_tune.py."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fslbench
from fslbench.datasets.digits import Digits
from helpers import ROOT

DIRECTORY = Path(__file__).with_name("released")
ADDED_FIELDS = dict.fromkeys(["variant", "tuning", "accepted_as", "reported"])


def assert_opens_whole(path):
    assert fslbench.Record.read(path).model_dump(mode="json") == ADDED_FIELDS | json.loads(path.read_bytes())


@pytest.mark.parametrize("number", [1, 2, 3])
def test_record_of_each_format_opens_whole(number):
    assert_opens_whole(path := DIRECTORY / f"record-{number}.json")
    assert fslbench.Record.read(path).format == number


def test_committed_records_open_whole():
    paths = list((ROOT / "leaderboards/records").rglob("record.json"))
    assert len(fslbench.read_records(ROOT / "leaderboards/records")) == len(paths) > 0
    for path in paths:
        assert_opens_whole(path)


def test_classifier_of_format_1_gives_the_predictions_of_its_run():
    digits = Digits().load("test", Path())[np.arange(50)]
    for index, pixels in enumerate(digits.images):
        Image.fromarray(pixels[..., 0]).save(f"{index}.png")
    classifier = fslbench.Classifier(DIRECTORY / "classifier-1.safetensors")
    probabilities = classifier.probabilities([f"{index}.png" for index in range(50)])
    assert "".join(map(str, probabilities.argmax(1))) == "04534585585720239050723070696699893789008957328253"

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fslbench
from clothing_tree import write_tree
from fslbench import UserError
from fslbench.datasets.clothing1m import Clothing1M
from fslbench.protocols.base import Setting
from fslbench.protocols.noisy_labels.protocol import SCALES
from fslbench.protocols.noisy_labels.real import WebNoise
from fslbench.protocols.noisy_labels.task import NoisyLabelTask
from fslbench.registry import installed
from fslbench.training.backbones import Compact
from fslbench.training.runtime import Runtime
from helpers import methods_of, results_of, short

pytestmark = pytest.mark.usefixtures("narrow")


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setattr(WebNoise, "balanced_draw", 14 * 8)
    return write_tree(tmp_path / "data/clothing1m", train=160)


@pytest.fixture
def small_stream(monkeypatch):
    monkeypatch.setitem(SCALES, "paper", replace(SCALES["quick"], streams=True))


def listed(folder):
    data = Clothing1M().load("train", folder)
    return list(zip(data.images.names.tolist(), data.labels.tolist(), strict=True))


def test_labels_go_by_name(tree):
    assert listed(tree.parent)[4:6] == [(b"images/4/04/noisy_train,4.jpg", 4), (b"images/5/05/noisy_train,5.jpg", 6)]
    assert Clothing1M().load("test", tree).labels[4:6].tolist() == [4, 5]


def test_lists_as_people_save_and_move_them(tree):
    expected = listed(tree.parent)
    (tree / "annotations").mkdir()
    for path in tree.glob("*.txt"):
        text = path.read_text().replace("\n", " \r\n\r\n").replace("jpg ", "jpg\t").replace("/", "\\")
        path.rename(tree / "annotations" / path.name).write_bytes(text.encode("utf-8-sig"))
    assert listed(tree.rename(tree.with_name("Clothing1M")).parent) == expected


@pytest.mark.parametrize(
    ("name", "addition", "message"),
    [
        ("noisy_label_kv.txt", b"images/a.jpg 14", "line 161: 'images/a.jpg 14' is not"),
        ("noisy_label_kv.txt", b"7", "line 161: '7' is not"),
        ("noisy_label_kv.txt", b"images/4/04/noisy_train,4.jpg 9", "line 161.*another label"),
        ("noisy_train_key_list.txt", b"images/a.jpg", "line 161: 'images/a.jpg' has no label"),
        ("noisy_train_key_list.txt", b"\xff\xfe", "as UTF-8"),
    ],
)
def test_a_faulty_line_is_named(tree, name, addition, message):
    (tree / name).write_bytes((tree / name).read_bytes() + addition)
    with pytest.raises(UserError, match=message) as error:
        listed(tree)
    assert name in str(error.value)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(1, 40))
def test_a_balanced_draw_takes_the_same_number_of_each_class_that_has_them(labels, size):
    setting = Setting("paper", Compact, 0, "test", Runtime.choose("cpu"), Path())
    task = NoisyLabelTask(setting, {}, None, torch.tensor(labels), 4, None, 1, balanced_draw=size)
    rows = task.draw()
    assert len(set(rows.tolist())) == len(rows) == task.epoch_size
    assert [task.labels[rows].tolist().count(c) for c in range(4)] == [
        min(labels.count(c), -(-size // 4)) for c in range(4)
    ]


def test_each_pass_has_its_own_draw_and_shifts_show_no_padding(tree):
    setting = Setting("paper", Compact, 0, "test", Runtime.choose("cpu"), tree)
    task = installed().protocol("clothing1m").examiner(setting).task((), 1)
    (first,), (second,) = task.batches(112), task.batches(112)
    assert first.images.shape == (112, 3, 224, 224)
    assert first.labels.bincount().tolist() == [8] * 14
    assert set(first.indices.tolist()) != set(second.indices.tolist())
    assert first.images[:, 2].min() > (5 / 255 - Clothing1M.mean[2]) / Clothing1M.std[2]  # no class has so little blue


@pytest.mark.parametrize("method", methods_of("noisy-labels").values(), ids=lambda method: method.name)
def test_every_method_gives_the_same_result_streamed_as_resident(tree, small_stream, monkeypatch, method):
    params = short(method, epochs=3, corruptions=1, weight_corruptions=1)
    options = {"budget": "paper", "backbone": "compact", "params": params, "device": "cpu"}
    streamed = fslbench.run(method, "clothing1m", **options)
    monkeypatch.setitem(SCALES, "paper", SCALES["quick"])
    monkeypatch.setenv("FSLBENCH_CACHE", "another")
    assert results_of(streamed) == results_of(fslbench.run(method, "clothing1m", results_dir="resident", **options))
    assert (streamed.status, streamed.oracles) == ("ok", [])
    assert not {"trust_auc", "transition_error", "realised_noise_rate"} & {*streamed.metrics, *streamed.facts}


def test_quick_learns_and_noisy_validation_needs_no_clean_list(tree):
    assert fslbench.run("ce", "clothing1m", params={"epochs": 15, "batch_size": 32}).metrics["accuracy"] > 80
    for path in tree.glob("clean_*"):
        path.unlink()
    facts = fslbench.run("ce", "clothing1m-noisyval", params={"epochs": 1}, split="validation").facts
    assert (facts["training_images"], facts["validation_images"], facts["validation_labels"]) == (128, 32, "noisy")


def test_the_paper_budget_fine_tunes_resnet50(tree, small_stream, hub_weights):
    record = fslbench.run("ce", "clothing1m", budget="paper", params={"epochs": 1}, split="validation")
    assert (record.status, record.backbone, record.params["batch_size"]) == ("ok", "resnet50-imagenet", 32)
    assert np.isfinite(record.curves["loss"]).all()
    shutil.rmtree("results")


def test_a_missing_image_is_named_at_once_and_a_broken_one_loses_no_work(tree, small_stream, cli):
    command = "run --method ce --protocol clothing1m --budget paper --backbone compact --set epochs=2"
    path = tree / "images/3/03/clean_val,3.jpg"
    content = path.read_bytes()
    path.unlink()
    assert cli(command) == (2, "", f"error: the image {path} is missing; put it back, or take it off its list\n")
    path.write_bytes(content[:-150])
    status, _, message = cli(command)
    assert status == 2
    assert f"error: cannot read the image {path} (" in message
    assert not list(Path("results").rglob("record.json"))
    path.write_bytes(content)
    assert cli(command)[0] == 0

import errno
import json
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import fslbench
from fslbench import NoisyLabelMethod, Record, Stage, UserError
from fslbench.experiments import runner
from fslbench.experiments.provenance import code_hash
from helpers import results_of

pytestmark = pytest.mark.usefixtures("narrow")
EPOCHS_TRAINED = []


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    EPOCHS_TRAINED.clear()
    monkeypatch.setattr(runner, "SAVE_SHARE", 1e9)


class Counting(NoisyLabelMethod):
    """Draws from every global generator, and keeps per-sample state."""

    name = "counting"
    presets = {"quick": {"epochs": 3}}
    stop_at = None

    def setup(self):
        super().setup()
        self.visits = torch.zeros(len(self.task), device=self.task.device)

    def train_epoch(self, epoch):
        if self.stop_at and epoch == self.stop_at[0]:
            raise self.stop_at[1]
        EPOCHS_TRAINED.append((self.name, epoch))
        super().train_epoch(epoch)
        self.log(visits=self.visits.mean(), draws=random.random() + np.random.rand() + torch.rand(()))

    def loss(self, logits, batch):
        self.visits[batch.indices] += 1
        return super().loss(logits, batch)


def run(method=Counting, **options):
    return fslbench.run(method, "digits-sym50", device="cpu", **options)


def only(name):
    (path,) = Path("results").rglob(name)
    return path


def test_a_finished_run_leaves_a_record_predictions_and_weights():
    record = run(params={"lr": "0.05"})
    assert {path.name for path in only("record.json").parent.iterdir()} == {
        "record.json",
        "predictions.npz",
        "weights.pt",
        "suspects.csv",
        "suspects.png",
        "classifier.safetensors",
    }
    assert Record.read(only("record.json")) == record
    assert (record.overrides, record.params["epochs"], record.curves["visits"]) == ({"lr": 0.05}, 3, [1, 2, 3])
    assert record.metrics["accuracy"] == pytest.approx(100 * record.outcomes["accuracy"].unpack().mean())
    assert np.load(only("predictions.npz"))["predictions"].shape == (500,)
    assert "head.weight" in torch.load(only("weights.pt"), weights_only=True)["early_stopped"]["network"]
    assert str(Path.cwd()) not in only("record.json").read_text()


def test_a_record_alone_reproduces_its_run():
    run("ce-ema", params={"epochs": 2, "lr": 0.03}, seed=4)
    saved = json.loads(only("record.json").read_text())
    options = {key: saved[key] for key in ("method", "protocol", "budget", "seed", "params", "backbone", "split")}
    where = {key: saved["environment"][key] for key in ("device", "precision")}
    assert fslbench.run(**options, **where, results_dir="again").metrics == saved["metrics"]


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"params": {"lr": 0.2}}, {"split": "validation"}, {"precision": "bfloat16"}]
)
def test_a_finished_run_is_skipped_unless_something_differs(change):
    assert run(precision="float32") == run(precision="float32")
    assert len(EPOCHS_TRAINED) == 3
    run(**{"precision": "float32", **change})
    assert len(EPOCHS_TRAINED) == 6


def test_a_failure_is_recorded_and_the_retry_resumes(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Counting, "stop_at", (2, MemoryError("out of\nmemory")))
        failed = run()
    assert (failed.status, failed.error, failed.metrics) == ("failed", "MemoryError: out of memory", {})
    assert Record.read(only("record.json")) == failed
    assert "train_epoch" in only("traceback.txt").read_text()
    resumed = run()
    assert [epoch for _, epoch in EPOCHS_TRAINED] == [0, 1, 2]
    assert results_of(resumed) == results_of(run(results_dir="unbroken"))


@pytest.mark.parametrize(
    "damage", [lambda data: data[:1000], lambda data: data[:-50_000] + b"\1" * 999 + data[-49_001:]]
)
def test_a_damaged_checkpoint_is_not_trusted(monkeypatch, damage):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Counting, "stop_at", (2, KeyboardInterrupt()))
        run()
    only("checkpoint.pt").write_bytes(damage(only("checkpoint.pt").read_bytes()))
    assert run().status == "ok"
    assert [epoch for _, epoch in EPOCHS_TRAINED] == [0, 1, 0, 1, 2]


def test_a_full_disk_at_the_end_loses_no_training(monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(np, "savez_compressed", full)
        run()
    assert {path.name for path in only("checkpoint.pt").parent.iterdir()} <= {"checkpoint.pt", "lock"}
    assert results_of(run()) == results_of(run(results_dir="unbroken"))
    assert len(EPOCHS_TRAINED) == 6


def test_divergence_is_a_failed_record():
    record = run("ce", params={"lr": 1e12, "epochs": 2})
    assert record.status == "failed"
    assert "not finite" in record.error


def test_a_run_past_its_budget_is_marked():
    class Idle(NoisyLabelMethod):
        name = "idle"

        def train_epoch(self, epoch):
            pass

    assert [run(Idle, params={"epochs": n}, split="validation").within_budget for n in (60, 61)] == [True, False]


def test_the_callers_random_state_is_left_alone():
    def draws(between):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        between()
        return random.random(), np.random.rand(), torch.rand(()).item()

    assert draws(run) == draws(lambda: None)


class Distilled(Counting):
    name = "distilled"

    @classmethod
    def stages(cls, params):
        return {"last": Stage(Counting), "best": Stage(Counting, select="best")}

    def setup(self):
        super().setup()
        assert not any(stage.network.training for stage in self.earlier.values())
        self.seen = {name: stage.visits.mean().item() for name, stage in self.earlier.items()}

    def train_epoch(self, epoch):
        super().train_epoch(epoch)
        self.log(**self.seen, answer=self.task.apply(self.earlier["last"].predict).sum())


def test_an_earlier_stage_is_trained_once_and_shared():
    first = run(Distilled)
    assert results_of(run(Distilled, results_dir="again")) == results_of(first)
    run(Distilled, params={"lr": 0.01}, split="validation")
    assert EPOCHS_TRAINED.count(("counting", 0)) == 1
    run(Distilled, seed=1)
    assert EPOCHS_TRAINED.count(("counting", 0)) == 2
    assert (first.curves["last"][0], first.curves["best"][0]) == (3, run().selected_epoch)


def test_the_code_hash_follows_a_method_and_its_helpers_only(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "mine.py").write_text(
        "import fslbench\nfrom aid import RATE\nclass Mine(fslbench.NoisyLabelMethod): pass"
    )

    def hash_after(name, text):
        (tmp_path / name).write_text(text)
        for module in ("mine", "aid"):
            sys.modules.pop(module, None)
        return code_hash([__import__("mine").Mine])

    first = hash_after("aid.py", "RATE = 1")
    assert hash_after("unrelated.py", "x = 1") == first
    assert hash_after("aid.py", "RATE = 2") != first

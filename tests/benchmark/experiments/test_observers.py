from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fslbench
from fslbench import Observer, UserError
from helpers import results_of
from sweeping import DIGITS

pytestmark = pytest.mark.usefixtures("narrow")


class Interrupts(Observer):
    def epoch(self, number, values):
        if number == 1:
            raise KeyboardInterrupt


class Faulty(Observer):
    def epoch(self, number, values):
        values.clear()
        raise RuntimeError("no server")


def run(**options):
    return fslbench.run("ce", DIGITS, params={"epochs": 3}, device="cpu", **options)


def test_tensorboard_has_each_epoch_once_after_a_resume():
    with pytest.raises(KeyboardInterrupt):
        run(observers=["tensorboard", Interrupts])
    record = run(observers=["tensorboard"])
    (file,) = Path("results").rglob("events.*")
    events = EventAccumulator(str(file)).Reload()
    assert [event.step for event in events.Scalars("loss")] == [1, 2, 3]
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(record.curves["loss"])
    assert events.Scalars("metrics/accuracy")[0].value == pytest.approx(record.metrics["accuracy"])
    assert not (file.parent / "checkpoint.pt").exists()


def test_a_faulty_observer_changes_nothing(caplog):
    assert results_of(run(observers=[Faulty])) == results_of(run(results_dir="unobserved"))
    assert caplog.text.count("the observer Faulty failed, and is dropped: RuntimeError: no server") == 1


def test_a_missing_extra_is_named_before_training(monkeypatch):
    monkeypatch.setattr("fslbench.errors.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"fslbench\[tensorboard\]"):
        run(observers=["tensorboard"])
    with pytest.raises(UserError, match=r"fslbench\[slurm\]"):
        fslbench.sweep("ce", DIGITS, executor="slurm")

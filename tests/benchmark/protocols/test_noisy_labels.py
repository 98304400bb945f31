import gc
from types import FunctionType, ModuleType

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fslbench
from fslbench import LabelledImages, NoisyLabelMethod, UserError
from fslbench.datasets.digits import Digits
from fslbench.datasets.noise import KINDS
from fslbench.protocols.base import Setting
from fslbench.protocols.noisy_labels.synthetic import SyntheticNoise
from fslbench.registry import installed
from fslbench.training.backbones import Compact
from fslbench.training.runtime import Runtime
from helpers import set_up


def examiner(protocol="digits-sym50", seed=0, budget="quick", folder=None):
    return (
        installed().protocol(protocol).examiner(Setting(budget, Compact, seed, "test", Runtime.choose("cpu"), folder))
    )


@pytest.mark.parametrize(
    ("typed", "canonical"),
    [("CIFAR10-Sym50", "cifar10-sym50"), ("digits-pair012.50", "digits-pair12.5"), ("digits-sym0", "digits-clean")],
)
def test_spellings_of_one_protocol_share_a_name(typed, canonical):
    assert installed().protocol(typed).name == canonical


@given(st.sampled_from([*KINDS, "instance"]), st.decimals("0.01", "100", places=2))
def test_any_rate_parses_and_its_name_parses_back(kind, percent):
    protocol = installed().protocol(f"digits-{kind}{percent}")
    assert (protocol.noise.kind, protocol.noise.percent) == (kind, percent)
    assert installed().protocol(protocol.name).noise == protocol.noise


@given(st.text(max_size=12))
def test_any_other_name_is_a_users_mistake(suffix):
    with pytest.raises(UserError):
        installed().protocol(f"digits-sym{suffix}x")


def test_asym_without_a_class_map_names_the_alternatives():
    unmapped = type("Unmapped", (Digits,), {"confusions": {}})
    with pytest.raises(UserError, match="use sym, symother or pair"):
        SyntheticNoise.parse("digits-asym40", {"digits": unmapped})


def test_noise_follows_the_seed_and_rate_but_the_split_does_not():
    first, other_seed, close_rate = examiner(), examiner(seed=1), examiner("digits-sym50.1")
    assert np.array_equal(first.observed, examiner().observed)
    assert np.mean(first.observed != other_seed.observed) > 0.3
    assert np.mean(first.observed != close_rate.observed) > 0.3
    assert first.data == other_seed.data == close_rate.data
    assert first.facts["realised_noise_rate"] == np.mean(first.observed != first.true_labels)


@pytest.mark.parametrize("noise", ["sym50", "instance45"])
def test_noisy_validation_labels_leave_training_and_test_as_they_are(noise):
    clean, noisy = examiner(f"digits-{noise}"), examiner(f"digits-{noise}-noisyval")
    assert (clean.facts["validation_labels"], noisy.facts["validation_labels"]) == ("clean", "noisy")
    assert np.array_equal(clean.observed, noisy.observed)
    wrong = {name: np.mean(part.labels != noisy.parts[name].labels) for name, part in clean.parts.items()}
    assert wrong == {"training": 0, "validation_score": pytest.approx(0.45, abs=0.1), "test_score": 0}
    assert clean.training_data != noisy.training_data  # a stage's best epoch differs


def test_a_rate_of_nought_is_clean_for_every_kind():
    assert examiner("digits-instance0").facts["realised_noise_rate"] == 0


def test_human_labels_follow_their_images(all_real_data):
    human = examiner("cifar10n-worst-noisyval", folder=all_real_data)
    synthetic = examiner("cifar10-clean", folder=all_real_data)
    assert np.array_equal(human.true_labels, synthetic.observed)
    assert human.facts["realised_noise_rate"] == pytest.approx(0.402, abs=0.01)
    assert np.trace(human.transition) / 10 == pytest.approx(1 - human.facts["realised_noise_rate"])
    noisy, clean = (held.parts["validation_score"].labels for held in (human, synthetic))
    assert np.mean(noisy != clean) == pytest.approx(0.402, abs=0.02)


def test_training_validation_and_test_images_are_disjoint():
    held = examiner()
    parts = held.served.values()
    distinct = {image.numpy().tobytes() for part in parts for batch in part.in_order() for image in batch}
    assert [len(part) for part in parts] == [1038, 259, 500]
    assert len(distinct) == 1797


def test_two_methods_get_the_same_labels_weights_and_batches():
    plain, robust = set_up("ce"), set_up("slssl")
    assert torch.equal(plain.task.labels, robust.task.labels)
    assert torch.equal(plain.network.head.weight, robust.network.head.weight)
    assert torch.equal(next(plain.task.batches(8)).images, next(robust.task.batches(8)).images)
    assert not torch.equal(plain.network.head.weight, plain.task.network().head.weight)


def test_a_spy_finds_no_labels_but_the_observed_ones():
    found = []

    class Spy(NoisyLabelMethod):
        name = "spy"

        def train_epoch(self, epoch):
            waiting, seen = [self.task, self.earlier], set()
            while waiting:
                item = waiting.pop()
                if id(item) not in seen and not isinstance(item, type | ModuleType):
                    seen.add(id(item))
                    if isinstance(item, torch.Tensor | np.ndarray) and len(item.shape) == 1 and len(item) > 10:
                        found.append(item.tolist())
                    waiting += (item.__closure__ or ()) if isinstance(item, FunctionType) else gc.get_referents(item)

    fslbench.run(Spy, "digits-sym50", params={"epochs": 1})
    assert found == [examiner().observed.tolist()]


def test_an_oracle_must_be_declared_and_is_recorded():
    class Asks(NoisyLabelMethod):
        name = "asks"

        def transition_matrix(self):
            return self.task.oracle("transition-matrix")

    class Declares(Asks):
        name = "declares"
        oracles = ("transition-matrix",)

    with pytest.raises(UserError, match="without declaring"):
        fslbench.run(Asks, "digits-sym50", params={"epochs": 1})
    record = fslbench.run(Declares, "digits-sym50", params={"epochs": 1})
    assert record.oracles == ["transition-matrix"]
    assert record.metrics["transition_error"] == pytest.approx(0, abs=1e-6)


def test_metrics_by_hand():
    truth = examiner()

    class Scripted(NoisyLabelMethod):
        """Gets a set number of images right in each epoch."""

        name = "scripted"

        def train_epoch(self, epoch):
            self.epoch = epoch

        def predict(self, images):
            known = {image.numpy().tobytes(): label for image, label in answers[self.epoch]}
            return torch.eye(10)[[known.get(image.numpy().tobytes(), 0) for image in images]]

        def trust(self):  # ties the wrong labels with half of the right ones
            right = np.flatnonzero(truth.observed == truth.true_labels)
            half = right[: len(right) // 2]
            return torch.zeros(len(self.task)).index_fill(0, torch.tensor(half), 1)

    def with_hits(name, count):
        images, labels = truth.served[name], truth.parts[name].labels
        pairs = zip(torch.cat(list(images.in_order())), labels, strict=True)
        return [(image, label if index < count else (label + 1) % 10) for index, (image, label) in enumerate(pairs)]

    hits = [(10, 450), (200, 300), *[(100, 100)] * 9, (50, 250)]
    answers = [with_hits("validation_score", v) + with_hits("test_score", t) for v, t in hits]
    record = fslbench.run(Scripted, "digits-sym50", params={"epochs": 12}, device="cpu")
    assert record.selected_epoch == 2
    assert {name: value for name, value in record.metrics.items() if name != "suspects_auc"} == pytest.approx(
        {
            "accuracy": 50,
            "accuracy_early_stopped": 60,
            "accuracy_last10": (9 * 20 + 50) / 10,
            "accuracy_best_on_test": 90,
            "trust_auc": 0.75,
        },
        abs=1e-3,
    )
    assert record.outcomes["accuracy"].unpack().tolist() == [True] * 250 + [False] * 250


@pytest.mark.usefixtures("narrow")
def test_permuting_the_test_labels_changes_no_choice(monkeypatch):
    params = {"epochs": 4, "batch_size": 32, "lr": 0.1, "weight_decay": 1e-3}
    before, load = fslbench.run("ce", "digits-sym20", params=params, device="cpu"), Digits.load

    def permuted(self, part, folder):
        data = load(self, part, folder)
        return LabelledImages(data.images, np.roll(data.labels, 7)) if part == "test" else data

    monkeypatch.setattr(Digits, "load", permuted)
    after = fslbench.run("ce", "digits-sym20", params=params, device="cpu")
    assert after.metrics["accuracy"] < 20 < 60 < before.metrics["accuracy"]
    assert after.selected_epoch == before.selected_epoch
    assert after.curves["validation_score"] == before.curves["validation_score"]


def test_validation_runs_and_tuning_load_no_test_data(monkeypatch):
    load, parts = Digits.load, set()
    monkeypatch.setattr(Digits, "load", lambda self, part, folder: parts.add(part) or load(self, part, folder))
    record = fslbench.run("ce", "digits-sym50", params={"epochs": 1}, split="validation")
    fslbench.tune("ce", "digits-sym50", trials=2, params={"epochs": 1})
    assert parts == {"train"}
    assert record.outcomes["accuracy"].count == 259
    assert not any("test" in name for name in (*record.metrics, *record.curves))


@pytest.mark.parametrize(("budget", "each"), [("quick", 1000), ("paper", 4500)])
def test_cifar_splits_are_balanced(real_data, budget, each):
    held = examiner("cifar10-sym50", budget=budget, folder=real_data)
    assert np.bincount(held.true_labels).tolist() == [each] * 10
    assert np.bincount(held.parts["validation_score"].labels).tolist() == [500] * 10
    assert held.facts["realised_noise_rate"] == pytest.approx(0.45, abs=0.01)

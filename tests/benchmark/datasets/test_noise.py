from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fslbench import LabelledImages
from fslbench.datasets.cifar import Cifar10, Cifar100
from fslbench.datasets.noise import KINDS, Noise, counted_transition, instance_dependent
from fslbench.datasets.splits import stratified_order

LABELS = np.arange(50_000) % 10


def corrupt(kind, percent, labels=LABELS, classes=10, confusions=Cifar10.confusions, seed=0):
    return Noise(kind, Decimal(percent), classes, confusions).corrupt(labels, np.random.default_rng(seed))


@pytest.mark.parametrize(("kind", "wrong"), [("sym", 0.45), ("symother", 0.5), ("asym", 0.25), ("pair", 0.5)])
def test_share_of_wrong_labels_at_50_percent(kind, wrong):
    assert np.mean(corrupt(kind, 50) != LABELS) == pytest.approx(wrong, abs=0.007)


@pytest.mark.parametrize("kind", KINDS)
def test_counted_flips_match_the_stated_matrix(kind):
    counted = np.bincount(10 * LABELS + corrupt(kind, 40), minlength=100).reshape(10, 10) / 5000
    np.testing.assert_allclose(counted, Noise(kind, Decimal(40), 10, Cifar10.confusions).transition(), atol=0.025)


def test_matrices_by_hand():
    np.testing.assert_allclose(Noise("sym", Decimal(50), 2).transition(), [[0.75, 0.25], [0.25, 0.75]])
    np.testing.assert_allclose(Noise("symother", Decimal(40), 3).transition()[0], [0.6, 0.2, 0.2])
    np.testing.assert_allclose(Noise("pair", Decimal(45), 3).transition()[2], [0.45, 0, 0.55])


def test_swapped_classes_flip_from_their_original_labels():
    labels = np.arange(2000) % 2
    observed = corrupt("asym", 40, labels, 2, {0: 1, 1: 0})
    assert (observed != labels).sum() == 800
    assert (observed[labels == 0] == 1).sum() == pytest.approx(400, abs=35)


def test_asym_makes_only_cifars_five_confusions():
    observed = corrupt("asym", 40)
    flips = {(Cifar10.classes[a], Cifar10.classes[b]) for a, b in zip(LABELS, observed, strict=True) if a != b}
    assert flips == {("bird", "airplane"), ("deer", "horse"), ("truck", "automobile"), ("cat", "dog"), ("dog", "cat")}


def test_cifar100s_two_kinds_of_cycle():
    def successors(kind):
        labels = corrupt(kind, 100, np.arange(100), 100, Cifar100.confusions)
        return {name: Cifar100.classes[label] for name, label in zip(Cifar100.classes, labels, strict=True)}

    assert successors("asym").items() >= {"beaver": "dolphin", "whale": "beaver", "boy": "girl"}.items()
    assert successors("asymblock").items() >= {"apple": "aquarium_fish", "beaver": "apple", "bed": "bee"}.items()


def by_instance(pixels, labels, percent, seed=0):
    noise = Noise("instance", Decimal(percent), 10)
    return instance_dependent(LabelledImages(pixels, labels), noise, *map(np.random.default_rng, (99, seed)))


def test_instance_noise_has_the_truncated_normals_rate():
    pixels = np.random.default_rng(0).integers(256, size=(len(LABELS), 2, 2, 3), dtype=np.uint8)
    assert np.mean(by_instance(pixels, LABELS, 20) != LABELS) == pytest.approx(0.2055, abs=0.004)


@given(st.integers(1, 99))
def test_under_instance_noise_the_pixels_choose_the_wrong_label(seed):
    pixels = np.random.default_rng(0).integers(256, size=(400, 8, 8, 3), dtype=np.uint8)
    labels = LABELS[:400]
    first, second = by_instance(pixels, labels, 90), by_instance(pixels, labels, 90, seed)
    both_wrong = (first != labels) & (second != labels)
    assert np.mean(first[both_wrong] == second[both_wrong]) > 0.97
    assert len(set(zip(labels[both_wrong], first[both_wrong], strict=True))) > 25  # more than one a class


def test_counted_matrix_by_hand():
    counted = counted_transition(np.array([0, 0, 0, 0, 1]), np.array([0, 2, 2, 2, 0]), 3)
    assert counted.tolist() == [[0.25, 0, 0.75], [1, 0, 0], [0, 0, 1]]


@given(st.integers(0, 100), st.integers(1, 300), st.integers(0, 99))
def test_exactly_the_floor_is_chosen(percent, count, seed):
    assert corrupt("asym", percent, np.zeros(count, int), 2, {0: 1}, seed).sum() == percent * count // 100


@given(st.sampled_from(list(KINDS)), st.integers(0, 100), st.integers(2, 12), st.integers(0, 99))
def test_labels_stay_in_range_and_the_input_is_untouched(kind, percent, classes, seed):
    classes *= 5 if kind == "asymblock" else 1
    labels = np.arange(100) % classes
    observed = corrupt(kind, percent, labels, classes, {0: 1}, seed)
    assert 0 <= observed.min() <= observed.max() < classes
    assert (labels == np.arange(100) % classes).all()
    assert percent > 0 or (observed == labels).all()


@given(st.lists(st.integers(0, 4), min_size=1, max_size=200), st.floats(0, 1))
def test_any_start_of_a_stratified_order_is_in_proportion(labels, share):
    labels = np.array(labels)
    order = stratified_order(labels, "test")
    assert sorted(order) == list(range(len(labels)))
    taken = order[: int(share * len(labels))]
    expected = np.bincount(labels, minlength=5) * len(taken) / len(labels)
    assert np.abs(np.bincount(labels[taken], minlength=5) - expected).max() <= 2

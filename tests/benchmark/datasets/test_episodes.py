"""The episode sampler, and both kinds of noise."""

from collections import Counter
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fslbench import Sampling, UserError
from fslbench.datasets.episodes import ClassIndex, distinct
from fslbench.datasets.noise import move_from_each_class
from fslbench.datasets.support_noise import corrupted

seeds = st.integers(0, 2**32).map(np.random.default_rng)


def index_of(sizes):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    return ClassIndex(labels, [f"class {label}" for label in range(len(sizes))], "novel")


def all_differ(*parts):
    rows = np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
    return all(len(set(episode)) == len(episode) for episode in rows.tolist())


def test_every_ordered_choice_is_as_likely_as_any_other():
    counts = Counter(map(tuple, distinct(np.random.default_rng(0), np.full(24_000, 4), 3).tolist()))
    assert len(counts) == 4 * 3 * 2
    assert all(abs(count - 1000) < 130 for count in counts.values())  # 4 standard deviations


@given(seeds, st.lists(st.integers(0, 5), min_size=2, max_size=8), st.integers(1, 4), st.integers(1, 4), st.data())
def test_an_episode_holds_different_images_of_different_classes(random, surpluses, shots, queries, data):
    index, ways = index_of([shots + queries + more for more in surpluses]), data.draw(st.integers(2, len(surpluses)))
    drawn = index.draw(random, Sampling(ways, shots, queries), 20)
    assert (drawn.support.shape, drawn.queries.shape) == ((20, ways, shots), (20, ways, queries))
    assert all_differ(drawn.classes)
    assert all_differ(drawn.support, drawn.queries)
    for rows in (drawn.support, drawn.queries):
        assert (index.labels[rows] == drawn.classes[..., None]).all()


@given(seeds)
def test_supports_and_queries_can_come_from_overlapping_parts(random):
    whole = index_of([12] * 4)
    allowed = np.isin(np.arange(48), whole.rows.reshape(4, 12)[:, :6])
    part = ClassIndex(whole.labels, whole.names, "base", allowed)
    for supports, queries in ((part, whole), (whole, part)):
        drawn = supports.draw(random, Sampling(3, 3, 3), 30, queries)
        assert all_differ(drawn.support, drawn.queries)
        assert (allowed[drawn.support].all(), allowed[drawn.queries].all()) == (supports is part, queries is part)


def test_too_few_images_or_classes_are_named():
    index, random = index_of([20, 19, 20]), np.random.default_rng(0)
    with pytest.raises(UserError, match=r"needs 20 images .*5 shots, 15 queries.* 'class 1' has 19"):
        index.draw(random, Sampling(2, 5, 15), 1)
    with pytest.raises(UserError, match="need 4 novel classes, and there are 3"):
        index.draw(random, Sampling(4, 1, 1), 1)


@given(seeds, st.sampled_from(["sym", "paired", "outlier"]), st.integers(2, 6), st.integers(2, 7), st.data())
def test_each_class_gets_exactly_its_wrong_supports_from_the_right_place(random, kind, ways, shots, data):
    wrong = data.draw(st.integers(1, shots - 1))
    most = max(1, shots - wrong - 1)
    assume(kind != "sym" or (ways - 1) * most >= wrong)
    index, sampling = index_of([2 * shots + 3] * (ways + 3)), Sampling(ways, shots, 3, wrong, kind)
    clean = index.draw(random, sampling, 12)
    noisy = corrupted(random, index, sampling, clean)
    assert np.array_equal(noisy.queries, clean.queries)
    assert ((noisy.support != clean.support).sum(-1) == wrong).all()
    assert all_differ(noisy.support, noisy.queries)
    for classes, shown in zip(clean.classes.tolist(), index.labels[noisy.support].tolist(), strict=True):
        sources = [Counter(label for label in row if label != own) for own, row in zip(classes, shown, strict=True)]
        assert all(source.total() == wrong for source in sources)
        assert {label in classes for source in sources for label in source} == {kind != "outlier"}
        if kind == "sym":
            assert max(max(source.values()) for source in sources) <= most
        if kind == "paired":
            assert sorted(label for source in sources for label in source) == sorted(classes)


def test_wrong_supports_favour_no_place_and_no_lender():
    index, sampling, random = index_of([30] * 5), Sampling(5, 5, 1, 2), np.random.default_rng(0)
    clean = index.draw(random, sampling, 2000)
    support = corrupted(random, index, sampling, clean).support
    assert np.abs((support != clean.support).mean(0) - 0.4).max() < 0.045
    lent = (index.labels[support][..., None] == clean.classes[:, None, None]).sum(2).mean(0)
    assert np.abs(lent - np.where(np.eye(5), 3, 0.5)).max() < 0.07


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(2, 5, 1, 3, "sym"), "2 ways are too few"),
        (Sampling(4, 5, 1, 2, "outlier"), "4 of 4 leave fewer than 8 images"),
        (Sampling(3, 5, 3, 2, "sym"), "needs 13 images .* 5 to lend"),
    ],
)
def test_noise_that_cannot_be_drawn_is_refused(sampling, expected):
    index, random = index_of([12] * 4), np.random.default_rng(0)
    with pytest.raises(UserError, match=expected):
        corrupted(random, index, sampling, index.draw(random, sampling, 1))


@given(seeds, st.lists(st.integers(1, 40), min_size=2, max_size=6), st.integers(0, 100), st.booleans())
def test_base_noise_moves_an_exact_share_of_each_class(random, sizes, percent, to_next):
    labels = index_of(sizes).labels
    observed = move_from_each_class(labels, len(sizes), Decimal(percent), to_next, random)
    moved = observed != labels
    assert (np.abs(np.bincount(labels[moved], minlength=len(sizes)) - percent * np.array(sizes) / 100) < 0.501).all()
    assert set(observed) <= set(range(len(sizes)))
    assert not to_next or ((observed - labels)[moved] % len(sizes) == 1).all()

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fslbench import AutoAugment, CropAndJitter, plain
from fslbench.training.augment import ShiftAndFlip
from fslbench.training.batches import CHUNK_PIXELS, ResidentImages, split_for_training
from helpers import set_up


@pytest.mark.parametrize("mirror", [False, True])
def test_augmentation_gives_every_crop_and_nothing_else(mirror):
    pictures = torch.arange(1, 121, dtype=torch.uint8).view(2, 3, 4, 5)
    batch = pictures.repeat(300, 1, 1, 1).contiguous(memory_format=torch.channels_last)
    drawn = ShiftAndFlip(1, mirror)(batch, torch.Generator().manual_seed(0)).numpy()
    for index, picture in enumerate(pictures.numpy()):
        padded = np.pad(picture, ((0, 0), (1, 1), (1, 1)))
        crops = [padded[:, top : top + 4, left : left + 5] for top in range(3) for left in range(3)]
        crops += [crop[:, :, ::-1] for crop in crops if mirror]
        assert {image.tobytes() for image in drawn[index::2]} == {crop.tobytes() for crop in crops}


@pytest.mark.parametrize("margin", [0, 2])
def test_views_of_many_batches_at_once_equal_views_of_each_batch(monkeypatch, margin):
    pixels = np.random.default_rng(0).integers(256, size=(50, 12, 12, 3), dtype=np.uint8)
    images, weak = ResidentImages(pixels, [0.5] * 3, [0.2] * 3, torch.device("cpu"), margin), ShiftAndFlip(2, True)
    views, groups = [plain, weak, AutoAugment("cifar10", weak), CropAndJitter(hue=0.1)], torch.arange(50).split(8)
    expected = list(images.draw(groups, views, torch.Generator().manual_seed(0)))
    monkeypatch.setitem(CHUNK_PIXELS, "cpu", 3 * 8 * images.size**2)
    fetch, fetched_counts = images._fetch, []
    monkeypatch.setattr(images, "_fetch", lambda groups: fetched_counts.extend(map(len, groups)) or fetch(groups))
    torch.testing.assert_close(list(images.draw(groups, views, torch.Generator().manual_seed(0))), expected)
    assert fetched_counts == [24, 24, 2]


def test_custom_views_get_one_batch_at_a_time(monkeypatch):
    batch_sizes = []

    class Counting(CropAndJitter):
        def __call__(self, images, random):
            batch_sizes.append(len(images))
            return images

    monkeypatch.setitem(CHUNK_PIXELS, "cpu", 2**23)
    task = set_up("ce").task
    for view in (Counting(), AutoAugment("cifar10", Counting())):
        list(task.batches(8, torch.arange(20), [view]))
    assert batch_sizes == [8, 8, 4] * 2


def test_plain_pass_normalises_every_image_in_order():
    pixels = np.random.default_rng(0).integers(256, size=(129, 4, 4, 3), dtype=np.uint8)
    mean, std = (0.1, 0.5, 0.9), (0.2, 0.3, 0.4)
    batches = list(ResidentImages(pixels, mean, std, torch.device("cpu")).in_order())
    assert all(batch.is_contiguous(memory_format=torch.channels_last) for batch in batches)
    np.testing.assert_allclose(torch.cat(batches).permute(0, 2, 3, 1), (pixels / 255 - mean) / std, atol=1e-5)


@given(st.integers(0, 200), st.integers(2, 64))
def test_batches_cover_every_index_and_none_stands_alone(count, size):
    groups = split_for_training(torch.arange(count), size)
    assert [index for group in groups for index in group.tolist()] == list(range(count))
    assert all(min(2, count) <= len(group) <= size + 1 for group in groups)


def test_indices_labels_and_images_stay_together():
    task = set_up("ce").task
    everything = task.apply(lambda images: images)
    orders = []
    for _ in range(2):
        batches = list(task.batches(100, views=[plain, task.weak]))
        for batch in batches:
            assert torch.equal(batch.images, everything[batch.indices])
            assert torch.equal(batch.labels, task.labels[batch.indices])
            assert not torch.equal(*batch.views)
        orders.append(torch.cat([batch.indices for batch in batches]).tolist())
    assert orders[0] != orders[1]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(len(task)))


def test_a_pass_over_a_subset():
    task = set_up("ce").task
    assert {label for batch in task.batches(32, task.labels == 3) for label in batch.labels.tolist()} == {3}
    assert [len(batch.labels) for batch in task.batches(32, torch.arange(33))] == [33]
    assert list(task.batches(32, task.labels < 0)) == []

import numpy as np
import pytest
from sklearn.datasets import load_digits

from fslbench import UserError
from fslbench.datasets.cifar import Cifar10, Cifar100
from fslbench.datasets.cifar_n import HUMAN_LABELS
from fslbench.datasets.digits import Digits


def test_digits_parts_divide_the_whole_set(tmp_path):
    train, test = (Digits().load(part, tmp_path) for part in ("train", "test"))
    assert (train.images.shape, test.images.shape) == ((1297, 8, 8, 1), (500, 8, 8, 1))
    source = load_digits()
    original = sorted(zip(map(tuple, source.data), source.target, strict=True))
    levels = np.rint(np.concatenate([train.images, test.images]).reshape(-1, 64) / 255 * 16)
    assert sorted(zip(map(tuple, levels), [*train.labels, *test.labels], strict=True)) == original


@pytest.mark.filterwarnings("ignore:dtype")
@pytest.mark.parametrize("part", ["train", "test"])
@pytest.mark.parametrize("dataset", [Cifar10, Cifar100])
def test_cifar_equals_torchvisions(all_real_data, dataset, part):
    from torchvision import datasets

    ours, theirs = (
        dataset().load(part, all_real_data),
        getattr(datasets, dataset.name.upper())(all_real_data, part == "train"),
    )
    assert np.array_equal(ours.images, theirs.data)
    assert ours.labels.tolist() == theirs.targets
    assert list(dataset.classes) == theirs.classes
    assert (dataset.archive.url, dataset.archive.md5) == (theirs.url, theirs.tgz_md5)


def test_human_labels_have_their_published_errors_and_refuse_another_order(all_real_data):
    true = {dataset: dataset().load("train", all_real_data).labels for dataset in (Cifar10, Cifar100)}
    wrong = [(h.load(true[h.dataset], all_real_data) != true[h.dataset]).sum() for h in HUMAN_LABELS.values()]
    assert wrong == [4505, 8617, 9061, 8820, 20104, 20100]
    with pytest.raises(UserError, match="not in the order"):
        HUMAN_LABELS["cifar10n-worst"].load(true[Cifar10][::-1], all_real_data)

import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fslbench import ImageFiles, UserError
from fslbench.datasets.awa import Awa
from fslbench.datasets.cifar import Cifar100
from fslbench.datasets.cub import Cub
from fslbench.datasets.flowers import Flowers
from fslbench.datasets.glyphs import Glyphs
from fslbench.datasets.layout import numbered
from fslbench.datasets.mini_imagenet import MiniImageNet
from fslbench.datasets.splits import cut_each_class


def listed(pool):
    return dict(zip(map(bytes.decode, pool.images.names), pool.labels.tolist(), strict=True))


def picture(path, shade=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (9, 8), shade).save(path, "JPEG")


def test_cub(samples):
    pool = Cub().load_all(samples / "samples")
    assert np.bincount(pool.labels).tolist() == [4] * 20
    assert all(int(name[:3]) == label + 1 for name, label in listed(pool).items())
    assert pool.images.read(16).shape == (80, 16, 16, 3)  # one of them is grey
    assert Cub().class_names(samples / "samples/CUB_200_2011")[13] == "014.Indigo_Bunting"


def test_flowers(samples):
    pool = Flowers().load_all(samples / "samples")
    sizes, labels = np.bincount(pool.labels), listed(pool)
    assert (len(pool), len(sizes), sizes.min(), sizes.max()) == (8189, 102, 40, 258)
    assert (labels["image_00001.jpg"], labels["image_06734.jpg"]) == (76, 0)  # a passion flower, and a pink primrose
    assert pool.images[np.array([6733])].read(16).std() > 10
    with pytest.raises(UserError, match=r"image_00001.jpg is missing, and so are 8,134 more"):
        pool.images.require()


def test_mini_imagenet_however_its_lists_were_saved(samples, tmp_path):
    clean = listed(pool := MiniImageNet().load_all(samples / "samples"))
    assert set(pool.labels) == {*range(5), *range(64, 69), *range(80, 85)}
    assert all(MiniImageNet.classes[label] == name[:9] for name, label in clean.items())
    assert pool.images.read(8).shape == (300, 8, 8, 3)
    root = shutil.copytree(samples / "samples/mini-imagenet", tmp_path / "miniImageNet")
    rows = [";".join(reversed(row.split(","))) for row in (root / "val.csv").read_text().split()]
    (root / "val.csv").write_text("\r\n".join(["Validation;", rows[0].upper(), *rows[:0:-1], ";", ""]), "utf-8-sig")
    assert list(listed(MiniImageNet().load_all(tmp_path)).items()) == list(clean.items())
    (root / "test.csv").write_text("filename,label\nn0999999900000001.jpg,n09999999\n")
    with pytest.raises(UserError, match=r"test.csv, line 2: .* names no image of mini-ImageNet's classes"):
        MiniImageNet().load_all(tmp_path)


def test_mini_imagenet_from_imagenet_itself(tmp_path):
    with pytest.raises(UserError, match=r"may not be downloaded; put .*train.csv.* in .*mini-imagenet"):
        MiniImageNet().load_all(tmp_path)
    for number in (100, 9, 20):
        picture(tmp_path / f"mini-imagenet/train/n01532829/n01532829_{number}.JPEG")
    for name, place in (("train", 1), ("val", 3), ("test", 3)):
        (tmp_path / f"mini-imagenet/{name}.csv").write_text(f"filename,label\nn01532829{place:08}.jpg,n01532829\n")
    assert list(listed(MiniImageNet().load_all(tmp_path))) == [f"n01532829/n01532829_{n}.JPEG" for n in (9, 100)]


@pytest.mark.parametrize("layout", ["{split}/{name:.9}/{name}", "{split}/{name}"])
def test_mini_imagenet_from_split_directories(tmp_path, layout):
    expected = {}
    for split, label in (("train", 0), ("val", 64), ("test", 80)):
        name = f"{MiniImageNet.classes[label]}00000002.jpg"
        expected[path := layout.format(split=split, name=name)] = label
        picture(tmp_path / "mini-imagenet" / path)
        (tmp_path / f"mini-imagenet/{split}.csv").write_text(f"filename,label\n{name},{name[:9]}\n")
    assert listed(MiniImageNet().load_all(tmp_path)) == expected


def test_awa(samples, tmp_path):
    root = shutil.copytree(samples / "awa", tmp_path / "Animals_with_Attributes2")
    assert Awa.classes == tuple((root / "classes.txt").read_text().split()[1::2])
    vectors, attributes = Awa().class_vectors(tmp_path), (root / "predicates.txt").read_text().split()[1::2]
    striped = {Awa.classes[label] for label in np.flatnonzero(vectors[:, attributes.index("stripes")])}
    assert striped == {"zebra", "tiger", "skunk", "raccoon"}
    for animal in Awa.classes[:-1]:
        for name in ("a.jpg", "b.JPG", "._a.jpg", "Thumbs.db"):
            picture(root / "JPEGImages" / animal / name)
    with pytest.raises(UserError, match="dolphin holds no JPEG"):
        Awa().load_all(tmp_path)
    picture(root / "JPEGImages/dolphin/a.jpg")
    labels = listed(Awa().load_all(tmp_path))
    assert (len(labels), labels["grizzly+bear/b.JPG"], labels["dolphin/a.jpg"]) == (99, 1, 49)


@pytest.mark.parametrize("dataset", [Cub, Flowers, Awa])
def test_without_a_download_the_message_says_what_goes_where(dataset, tmp_path):
    with pytest.raises(UserError, match=rf"could not download .* put {dataset.archive.file_name} or .* in {tmp_path}"):
        dataset().load_all(tmp_path)


def test_cifar100s_class_vectors_and_superclasses_follow_its_classes(tmp_path):
    vectors, index = Cifar100().class_vectors(tmp_path), Cifar100.classes.index
    assert (vectors.shape, len(np.unique(vectors, axis=0))) == ((100, 300), 87)
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    for name, twin in (("bicycle", "motorcycle"), ("boy", "girl")):
        assert np.argsort(-unit @ unit[index(name)])[1] == index(twin)
    assert Cifar100.superclasses[:5] == (4, 1, 14, 8, 0)  # the publisher's coarse labels


def test_glyphs_are_sixty_different_characters(tmp_path):
    train, test = (Glyphs().load(part, tmp_path) for part in ("train", "test"))
    assert (train.images.shape, np.bincount(test.labels).tolist()) == ((4800, 16, 16, 1), [20] * 60)
    assert len(np.unique(Glyphs().class_vectors(tmp_path), axis=0)) == 60
    assert train.images.mean() / 255 == pytest.approx(Glyphs.mean[0], abs=0.02)
    assert train.images.std() / 255 == pytest.approx(Glyphs.std[0], abs=0.02)


def test_parts_in_different_folders_join(tmp_path):
    for folder, shade in (("train", 10), ("held/test", 200)):
        picture(tmp_path / folder / "a.jpg", shade)
    train, test = (ImageFiles.below(tmp_path / folder, ["a.jpg"]) for folder in ("train", "held/test"))
    assert train.joined(test).read(4)[:, 0, 0, 0].tolist() == [10, 200]
    assert train.joined(train).names.tolist() == [b"a.jpg"] * 2


def test_decoded_images_are_cached_until_a_file_changes(tmp_path, monkeypatch):
    for name, shade in (("a.jpg", 10), ("b.jpg", 200)):
        picture(tmp_path / name, shade)
    files = ImageFiles.below(tmp_path, ["a.jpg", "b.jpg"])
    assert files.cached(4)[:, 0, 0, 0].tolist() == [10, 200]
    with monkeypatch.context() as patch:
        patch.setattr(ImageFiles, "stream", None)
        assert files.cached(4)[:, 0, 0, 0].tolist() == [10, 200]
    os.truncate(next((tmp_path / "cache/images").rglob("*.bin")), 5)
    assert files.cached(4)[:, 0, 0, 0].tolist() == [10, 200]
    picture(tmp_path / "a.jpg", 90)
    os.utime(tmp_path / "a.jpg", (1, 1))
    assert files.cached(4)[:, 0, 0, 0].tolist() == [90, 200]


@given(st.lists(st.integers(1, 60), min_size=1, max_size=8), st.integers(0, 9))
def test_each_class_is_cut_in_proportion(sizes, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    kept, cut = cut_each_class(labels, 0.2, seed)
    assert sorted([*kept, *cut]) == list(range(len(labels)))
    assert np.bincount(labels[cut]).tolist() == [max(1, round(size / 5)) for size in sizes]


@given(
    st.dictionaries(st.integers(0, 99_999), st.from_regex(r"\w([\w. /]*\w)?", fullmatch=True), min_size=1),
    st.sampled_from([" ", "\t", ",", "; "]),
    st.sampled_from(["", "Images\nid name\n"]),
)
def test_a_numbered_list_reads_alike_however_it_was_saved(tmp_path_factory, table, separator, heading):
    path = tmp_path_factory.getbasetemp() / "numbered.txt"
    path.write_text(heading + "".join(f"{key}{separator}{text}\r\n\r\n" for key, text in table.items()), "utf-8-sig")
    assert numbered(path) == table

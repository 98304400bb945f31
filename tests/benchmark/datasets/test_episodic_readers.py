import hashlib
import io
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torchvision
from PIL import Image

from fslbench import UserError
from fslbench.datasets import omniglot
from fslbench.datasets.omniglot import Omniglot
from fslbench.datasets.tiered_imagenet import TieredImageNet
from fslbench.protocols.episodic.benchmarks import PUBLISHED, ClassSet, Reader

LISTS = {"cifarfs": "cifar_fs", "fc100": "fc100", "omniglot": "omniglot_vinyals", "cub": "cub_chen"}
LISTS |= {"miniimagenet": "mini_imagenet", "tieredimagenet": "tiered_imagenet"}


@pytest.mark.parametrize("name", LISTS)
def test_the_splits_are_the_published_ones(samples, name):
    benchmark = PUBLISHED[name]
    for part, ours in (("train", benchmark.base), ("val", benchmark.validation), ("test", benchmark.novel)):
        theirs = (samples / "splits" / LISTS[name] / f"{part}.txt").read_text().split()
        theirs = [str(int(entry[:3])) for entry in theirs] if name == "cub" else theirs
        assert sorted(ours.dataset.classes[label] for label in ours.classes) == sorted(theirs)


def test_omniglot_is_fetched_from_where_torchvision_fetches_it():
    theirs = torchvision.datasets.Omniglot
    assert {archive.url: archive.md5 for archive in Omniglot.archives} == {
        f"{theirs.download_url_prefix}/{name}.zip": md5 for name, md5 in theirs.zips_md5.items()
    }


def test_omniglot_unpacks_and_turns(monkeypatch, tmp_path):
    drawing, archives = Image.new("1", (105, 105), 1), []
    drawing.paste(0, (0, 0, 30, 15))  # ink at the top left
    drawing.save(picture := io.BytesIO(), "PNG")
    (root := tmp_path / "omniglot-py").mkdir()
    for archive, constant, alphabet in zip(Omniglot.archives, ("BACKGROUND", "EVALUATION"), "AB", strict=True):
        monkeypatch.setattr(omniglot, constant, f"{alphabet}:1")
        with zipfile.ZipFile(path := root / archive.file_name, "w") as packed:
            for name in ("1.png", "2.PNG", "._1.png", "Thumbs.db"):
                packed.writestr(f"{archive.folder}/{alphabet}/character01/{name}", picture.getvalue())
        archives.append(replace(archive, md5=hashlib.md5(path.read_bytes()).hexdigest()))
    monkeypatch.setattr(Omniglot, "archives", archives)
    for folder in (tmp_path, root):
        turned = Reader(folder, None)(ClassSet(Omniglot, (0, 1), turns=4))
        assert turned.labels.tolist() == np.repeat(range(8), 2).tolist()
        corners = turned.images[::4, [0, 27, 27, 0], [0, 0, 27, 27], 0]
        assert np.array_equal(corners, 255 * np.eye(4))


def test_the_real_omniglot_has_the_listed_characters(real_data):
    if not (root := real_data / "omniglot-py").is_dir():
        pytest.skip("needs Omniglot: put omniglot-py in FSLBENCH_DATA")
    found = sorted(path.relative_to(root).parts for path in root.glob("images_*/*/character*"))
    assert [f"{alphabet}/{character}" for _, alphabet, character in found] == list(Omniglot.classes)


def test_tiered_imagenet_takes_each_class_from_one_part(monkeypatch):
    monkeypatch.setattr(TieredImageNet, "classes", ("n1", "n2"))
    for name in ("train/n1/b.JPEG", "train/n1/a.JPEG", "val/n1/c.JPEG", "train/n3/d.JPEG"):
        (path := Path("Tiered_ImageNet", name)).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    with pytest.raises(UserError, match="lacks its class n2"):
        TieredImageNet().load_all(Path())
    (folder := Path("Tiered_ImageNet/test/n2")).mkdir(parents=True)
    with pytest.raises(UserError, match="n2 holds no image"):
        TieredImageNet().load_all(Path())
    (folder / "e.jpg").touch()
    pool = TieredImageNet().load_all(Path())
    assert pool.images.names.tolist() == [b"train/n1/a.JPEG", b"train/n1/b.JPEG", b"test/n2/e.jpg"]
    assert pool.labels.tolist() == [0, 0, 1]

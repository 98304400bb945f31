"""Seeded splits of a user's images."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fslbench import UserError
from fslbench.datasets.own.cuts import cut, shares
from own_images import collection_of, labels_of, parts_of, picture, save, write_folders, write_table


def test_every_image_is_used_and_each_class_is_cut_in_proportion():
    write_folders(count=40)
    found = collection_of()
    sizes = Counter(zip(labels_of(found).values(), found.parts.tolist(), strict=True))
    assert sizes == {(name, part): size for name in ("cat", "dog", "fox") for part, size in enumerate((28, 4, 8))}
    assert parts_of(collection_of()) == parts_of(found) != parts_of(collection_of(split_seed=1))
    assert np.bincount(collection_of(test="25%", validation=0.25).parts).tolist() == [60, 30, 30]


def test_a_corrected_label_moves_few_images():
    rows = write_folders(count=40)
    write_table(rows)
    before = parts_of(collection_of(labels="labels.csv"))
    write_table([(rows[0][0], "dog"), *rows[:0:-1]])
    after = parts_of(collection_of(labels="labels.csv"))
    assert sum(before[path] != after[path] for path in before) <= 4


def test_a_group_is_never_parted():
    rows = write_folders(count=40)
    write_table([(*row, f"{'pP'[n % 2]}atient {n % 15}") for n, row in enumerate(rows)], "path,label,patient")
    parts = parts_of(collection_of(labels="labels.csv", group_column="patient"))
    assert len({(n % 15, parts[path]) for n, (path, _) in enumerate(rows)}) == 15
    assert set(parts.values()) == {0, 1, 2}


def test_one_group_for_all_is_refused():
    write_table([(*row, "same") for row in write_folders()], "path,label,group")
    with pytest.raises(UserError, match="no test images to spare"):
        parts_of(collection_of(labels="labels.csv"))


def test_copies_stay_together_even_if_resized_saved_again_or_labelled_otherwise():
    write_folders(count=12, side=64)
    for n in range(12):
        shutil.copy(f"images/cat/0-{n}.png", f"images/dog/copy-{n}.png")
        save(picture(0, n, 64).resize((150, 150)), f"images/cat/large-{n}.jpg", quality=90)
    found = collection_of()
    parts = parts_of(found)
    assert all(parts[f"cat/0-{n}.png"] == parts[f"dog/copy-{n}.png"] == parts[f"cat/large-{n}.jpg"] for n in range(12))
    assert len(set(found.copies)) == 36
    assert len(set(collection_of(duplicates="identical").copies)) == 48


def test_a_leak_in_the_users_own_split_is_counted_and_named(caplog):
    write_folders("images/train")
    write_folders("images/val", count=2, first=30)
    write_folders("images/test", count=2, first=19)
    assert collection_of().leaked == 3
    assert "test/cat/0-19.png" in caplog.text


def test_the_split_does_not_depend_on_where_the_folder_lies():
    write_folders()
    before = parts_of(collection_of())
    Path("images").rename("moved")
    assert parts_of(collection_of(images="moved")) == before


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 20)), min_size=1), st.floats(0.05, 0.9), st.text())
def test_a_cut_takes_whole_units_and_leaves_every_class(things, share, salt):
    labels, units = np.array(things).T
    taken = cut(labels, units, [b"%d" % n for n in range(len(things))], shares(labels, 4, share), salt)
    assert not set(units[taken]) & set(units[~taken])
    assert set(labels[~taken]) == set(labels)

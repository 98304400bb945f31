"""Tables of labels as spreadsheets save them."""

import csv
import io
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fslbench import UserError
from fslbench.datasets.own.table import read_table
from fslbench.text import csv_bytes
from own_images import collection_of, labels_of, picture, save

LABELS = {"a/one.png": "café", "a/two words.png": "café", "b/three.png": "dog, big", "b/é.png": "dog, big"}


@pytest.fixture(autouse=True)
def images(isolated):
    for number, path in enumerate(LABELS):
        save(picture(0, number), f"images/{path}")


def text(rows=None, header=("path", "label"), **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([*([header] if header else []), *(rows or LABELS.items())])
    return out.getvalue()


def with_paths(change):
    return text([(change(path), label) for path, label in LABELS.items()])


def read(content, **keys):
    Path("labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return collection_of(labels="labels.csv", **keys)


FORMS = {
    "clean": text(lineterminator="\n"),
    "Excel's UTF-8": text().encode("utf-8-sig"),
    "Excel on Windows": text().encode("cp1252"),
    "Excel's Unicode text": text(delimiter="\t").encode("utf-16"),
    "an old Mac": text(lineterminator="\r"),
    "semicolons": text(delimiter=";"),
    "a line that names the separator": "sep=;\r\n" + text(delimiter=";"),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "a title and empty rows": "My labels, 2026\n\n,,\n" + text().replace("\r\n", "\n,\n\n"),
    "other headings": text(header=(" File Name", "CLASS ")),
    "no header": text(header=None),
    "no header, and labels first": text([row[::-1] for row in LABELS.items()], header=None),
    "an index, and empty columns": text(
        [(n, *row, "") for n, row in enumerate(LABELS.items())], ("", "path", "label", "")
    ),
    "spaces round cells": with_paths(lambda path: f" {path} ").replace(",caf", ", caf"),
    "another order": text(list(LABELS.items())[::-1]),
    "a row twice": text([*LABELS.items(), ("a/one.png", "café")]),
    "labels in another case": text().replace("two words.png,café", "two words.png,CAFÉ"),
    "decomposed accents": text().replace("é", "e\u0301"),
    "backslashes": with_paths(lambda path: ".\\" + path.replace("/", "\\")),
    "paths in another case": with_paths(str.upper),
    "bare names": with_paths(lambda path: path[2:]),
    "no suffixes": with_paths(lambda path: path[2:-4]),
    "paths from the table": with_paths(lambda path: f"images/{path}"),
    "paths from another machine": with_paths(lambda path: "C:\\Users\\me\\" + path.replace("/", "\\")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_labels(form):
    assert labels_of(read(FORMS[form])) == LABELS


def test_named_columns_win_and_unlabelled_rows_are_reported(caplog):
    rows = [(path, "x", label * (path != "a/one.png")) for path, label in LABELS.items()]
    found = read(text(rows, ("photo", "label", "Expert's")), path_column="Photo", label_column="expert's")
    assert labels_of(found) == {path: label for path, label in LABELS.items() if path != "a/one.png"}
    assert "skipped (no label): a/one.png" in caplog.text


def test_whole_numbers_are_one_class_however_they_are_saved():
    assert read(text(list(zip(LABELS, ["1", "1.0", "10", "10,00"], strict=True)))).listing.classes == ["1", "10"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (text(header=None)[:16], "1 classes"),
        (text([(*row, 1) for row in LABELS.items()], ("photo", "kind", "age")), "'photo', 'kind', 'age'.*path_column"),
        (text([(*row, 1) for row in LABELS.items()], ("path", "class", "category")), "'class' or 'category'"),
        (text() + "a/one.png,dog", "lines 2 and 6 .* disagree about a/one.png"),
        (text() + "a/gone.png,dog", r"a/gone.png \(line 6\)"),
        (text().replace('"', ""), "line 4 .* too many cells"),
        (text().replace("one.png,café", 'one.png,"café'), "line 2 .* quote"),
        (text([(*row, "maybe") for row in LABELS.items()], ("path", "label", "split")), "line 2 .* 'maybe'"),
        (text(list(zip(LABELS, "aAbb", strict=True))), "one class or two"),
        (b"PK\x03\x04\x14\x00\x00\x00", "save it as CSV"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_a_bare_name_that_two_files_have_is_refused():
    save(picture(1, 1), "images/b/one.png")
    with pytest.raises(UserError, match=r"one\.png in line 2 .* may be a/one\.png, b/one\.png"):
        read(with_paths(lambda path: path[2:]))


words = st.text("ab=+-@,;|\"' é<", min_size=1).map(str.strip).filter(lambda word: word and word[0] != "'")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(words, min_size=4, max_size=4), st.sampled_from(",;\t|"), st.sampled_from(["utf-8", "utf-16"]))
def test_any_labels_come_back_as_they_were_saved(labels, separator, encoding):
    rows, table = list(zip(LABELS, labels, strict=True)), Path("labels.csv")
    for content in (text(rows, delimiter=separator).encode(encoding), csv_bytes([("path", "label"), *rows])):
        table.write_bytes(content)
        assert [entry[:2] for entry in read_table(table, Path("images").absolute(), {})] == rows

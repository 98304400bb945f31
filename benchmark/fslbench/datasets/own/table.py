"""A table of paths and labels, as a spreadsheet saves it."""

import csv
import io
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from fslbench.datasets.decoding import SUFFIXES
from fslbench.datasets.own.folders import Skipped, images_below, report
from fslbench.datasets.own.listing import PART_NAMES, PARTS, TRAIN, Entry, folded, within_limit
from fslbench.errors import UserError, some
from fslbench.text import read_text, unguarded

MAX_BYTES = 1_000_000_000
HEADER_WITHIN = 50  # rows that are not empty
SEPARATORS = ",;\t|"
# The first of each is taken if it is there; among the others there must be no choice.
HEADINGS = {
    "path": ["path", "file", "filename", "filepath", "image", "imagepath", "imagename", "imagefile", "imageid", "img"],
    "label": ["label", "labels", "givenlabel", "class", "classname", "category", "target"],
    "split": ["split", "set", "subset", "partition"],
    "group": ["group", "groupid"],
}
Columns = dict[str, int]


def read_table(table: Path, root: Path, named: Mapping[str, str]) -> list[Entry]:
    """`named` holds the headings that the user gave, by their roles. An empty one rules its role out."""
    text = read_text(table, "table", MAX_BYTES)
    if "\0" in text:
        raise UserError(f"the table {table} is no text file; save it as CSV")
    separator, start, columns, width = _layout(text, named, table)
    find, skipped = _Finder(root, table), Skipped(list)
    entries: dict[str, tuple[int, Entry]] = {}
    for count, (line, row) in enumerate(islice(_rows(text, separator, table), start, None)):
        within_limit(count, table)
        if any("\n" in row[place] or "\r" in row[place] for place in columns.values() if place < len(row)):
            raise UserError(f"line {line} of {table} has a cell that runs into the next line; is a quote left open?")
        if any(row[width:]):
            raise UserError(f"line {line} of {table} has too many cells; put quotes round text with {separator!r}")
        cells = {role: unguarded(row[place]) if place < len(row) else "" for role, place in columns.items()}
        if not (cells["path"] and cells["label"]):
            skipped["no label" if cells["path"] else "no path"].append(cells["path"] or f"line {line}")
            continue
        if (part := PARTS.get(split.lower()) if (split := cells.get("split")) else TRAIN) is None:
            raise UserError(f"line {line} of {table} has the split {split!r}; write one of {', '.join(PART_NAMES)}")
        label = re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", cells["label"])
        entry = Entry(find(cells["path"], line), label, part, cells.get("group", ""))
        first, earlier = entries.setdefault(entry.path, (line, entry))
        if first != line:
            if [folded(str(cell)) for cell in earlier] != [folded(str(cell)) for cell in entry]:
                raise UserError(f"lines {first} and {line} of {table} disagree about {entry.path}; keep one")
            skipped["listed twice"].append(entry.path)
    find.require_all()
    report(skipped)
    return [entry for _, entry in entries.values()]


def _rows(text: str, separator: str, table: Path) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, each with its first line's number."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"cannot read line {line} of {table} ({error}); is a quote left open?") from error


def _layout(text: str, named: Mapping[str, str], table: Path) -> tuple[str, int, Columns, int]:
    """The separator, the rows before the first image's, the columns, and how many cells a row may fill."""
    tops: dict[str, list[list[str]]] = {}
    for separator in SEPARATORS:
        with suppress(UserError):  # the wrong separator may leave a quote open
            tops[separator] = [row for _, row in islice(_rows(text[:100_000], separator, table), HEADER_WITHIN)]
    for separator, rows in tops.items():
        for number, row in enumerate(rows):
            if columns := _columns(row, named, table):
                return separator, number + 1, columns, len(row)
    for separator, rows in tops.items() if not any(named.values()) else ():
        # Two columns need no headings, where one holds the names of images.
        filled = [[place for place, cell in enumerate(row) if cell] for row in rows]
        start = next((n for n, row in enumerate(rows) if any(map(_is_image, row))), len(rows))
        if len(places := sorted({place for row in filled[start:] for place in row})) == 2:
            path, label = places if _is_image(rows[start][places[0]]) else places[::-1]
            if all(_is_image(row[path]) for row in rows[start:] if path < len(row) and row[path]):
                return separator, start, {"path": path, "label": label}, places[1] + 1
    widest = max((row for rows in tops.values() for row in rows), key=lambda row: sum(map(bool, row)), default=[])
    wanted = " and ".join(repr(named.get(role) or role) for role in ("path", "label"))
    raise UserError(
        f"{table} has no columns {wanted}, but {some([repr(cell) for cell in widest if cell], 8) or 'is empty'}; "
        "name yours with path_column and label_column"
    )


def _is_image(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in SUFFIXES


def _columns(row: list[str], named: Mapping[str, str], table: Path) -> Columns | None:
    """Each role's place, if this row is the header."""

    def bare(heading: str) -> str:
        return re.sub(r"[\s_-]", "", folded(heading))

    def places(headings: list[str]) -> list[int]:
        return [place for place, cell in enumerate(row) if cell and bare(cell) in headings]

    given = {role: places([bare(heading)]) for role, heading in named.items()}
    taken = {place for found in given.values() for place in found}
    guessed = {role: places(headings[:1]) or places(headings) for role, headings in HEADINGS.items()}
    found = {role: [place for place in guess if place not in taken] for role, guess in guessed.items()} | given
    if not (found["path"] and found["label"]):
        return None
    for role, choices in found.items():
        if len(choices) > 1:
            options = " or ".join(repr(row[place]) for place in choices)
            raise UserError(f"the {role}s in {table} may be in {options}; say which with {role}_column")
        if named.get(role) and not choices:
            raise UserError(f"{table} has no column {named[role]!r} for {role}_column, but {some(row, 8)}")
    return {role: choices[0] for role, choices in found.items() if choices}


class _Finder:
    """Turns a typed path into a file's, which may differ in case, have a suffix, or lie in a folder further down."""

    def __init__(self, root: Path, table: Path) -> None:
        self._root, self._table = root, table
        self._listed: dict[str, set[str]] = {}
        self._missing: list[tuple[int, str]] = []

    def __call__(self, typed: str, line: int) -> str:
        path = posixpath.normpath(typed.replace("\\", "/")).removeprefix(f"{self._root.as_posix()}/")
        folder, name = posixpath.split(path)
        if folder not in self._listed:
            self._listed[folder] = set()
            with suppress(OSError), os.scandir(self._root / folder) as scan:
                self._listed[folder] = {entry.name for entry in scan if not entry.is_dir()}
        if name in self._listed[folder]:
            return path
        # A path from another machine, or from the table's own folder, has more in front.
        parts = folded(path).split("/")
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        matches = self._by_tail.get(tails[0]) or next(
            filter(None, ([m for m in self._by_tail.get(t, ()) if m.count("/") == t.count("/")] for t in tails)), []
        )
        if len(matches) > 1:
            raise UserError(f"{typed} in line {line} of {self._table} may be {some(sorted(matches))}; give its path")
        if not matches:
            self._missing.append((line, typed))
        return matches[0] if matches else path

    @cached_property
    def _by_tail(self) -> Mapping[str, list[str]]:
        index = defaultdict(list)
        for path in images_below(self._root, Skipped(list)):
            parts = folded(path).split("/")
            for tail in ("/".join(parts[start:]) for start in range(len(parts))):
                index[tail].append(path)
                index[tail.rpartition(".")[0]].append(path)
        return index

    def require_all(self) -> None:
        if self._missing:
            raise UserError(
                f"{self._table} lists images that are not in {self._root}: "
                f"{some([f'{typed} (line {line})' for line, typed in self._missing])}; "
                "mend those lines, or name the images' folder as images"
            )

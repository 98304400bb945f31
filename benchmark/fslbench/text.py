"""Text files as people save them, and tables for their spreadsheets."""

import csv
import io
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

lazy from bs4.dammit import UnicodeDammit

from fslbench.errors import UserError

MAX_TOML_BYTES = 1_000_000
FORMULA = r"(?![-+]?[0-9.]+\Z)\s*[-+=@]"


def read_text(path: Path, what: str, max_bytes: int) -> str:
    """Unicode, or the Western code page of Windows."""
    try:
        if path.stat().st_size > max_bytes:
            raise UserError(f"the {what} {path} is larger than {max_bytes:,} bytes, which is the limit")
        return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    except OSError as error:
        raise UserError(f"cannot read the {what} {path} ({error.strerror}); check its path") from error


def read_toml(path: Path, what: str) -> dict[str, Any]:
    text = read_text(path, what, MAX_TOML_BYTES)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        fix = "write paths with / and not \\" if "\\" in text else 'it must be TOML, as in key = "words"'
        raise UserError(f"cannot read the {what} {path} ({error}); {fix}") from error


def normal_keys(table: Mapping[str, Any], synonyms: Mapping[str, str], where: object) -> dict[str, Any]:
    """In lower case, with underscores, and under their usual names."""
    keys = (name.lower().replace("-", "_") for name in table)
    found = {synonyms.get(key, key): value for key, value in zip(keys, table.values(), strict=True)}
    if len(found) < len(table):
        raise UserError(f"two of the keys {', '.join(table)} in {where} mean the same; keep one")
    return found


def printable(text: str) -> str:
    """On one line, with nothing that a terminal would obey."""
    return text if text.isprintable() else "".join(character if character.isprintable() else " " for character in text)


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    formula, out = re.compile(FORMULA), io.StringIO()
    csv.writer(out).writerows(
        [f"'{cell}" if isinstance(cell, str) and formula.match(cell) else cell for cell in row] for row in rows
    )
    return out.getvalue()


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    return for_excel(csv_text(rows))


def for_excel(text: str) -> bytes:
    """It reads anything but ASCII rightly only after a byte-order mark."""
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "surrogateescape")


def unguarded(cell: str) -> str:
    """A cell without the apostrophe that `csv_text` put there."""
    return cell[1:] if cell.startswith("'") and re.match(FORMULA, cell[1:]) else cell

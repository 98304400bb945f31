"""A leaderboard in Markdown."""

import re
from collections.abc import Iterable, Sequence

from fslbench.reporting.boards.ranking import LEGEND, Board, header
from fslbench.reporting.published import HEADER, TITLE
from fslbench.text import printable


def page(board: Board) -> str:
    notes = (f"`{name}` {note}" for name, note in board.notes.items())
    parts = [f"# {escape(board.protocol)}", " ".join([LEGEND, *notes])]
    for table in board.tables:
        rows = [[*row.cells(table.metrics), row.command] for row in table.rows]
        parts += [f"## {escape(table.title)}", escape(table.basis), _table([*header(table.metrics), "command"], rows)]
    parts += map(escape, board.caveats)
    if board.published:
        parts += [f"## {TITLE}", _table(HEADER, [figure.cells for figure in board.published])]
    return "\n\n".join(parts) + "\n"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[escape(cell) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def escape(text: str) -> str:
    """Keep text as text. An underscore inside a word means nothing to Markdown, and stays readable."""
    special = r"[\\`*\[\]<>|&#~$!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
    return re.sub(special, lambda match: f"&#{ord(match[0])};", printable(text))

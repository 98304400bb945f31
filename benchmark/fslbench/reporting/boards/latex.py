"""A leaderboard as booktabs tables."""

import re
from collections.abc import Iterable, Sequence

from fslbench.reporting.boards.ranking import LEGEND, TIE, Board, header
from fslbench.reporting.published import HEADER, TITLE
from fslbench.text import printable

SPELT = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # which \\ and the rules would take for arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    TIE: r"$\approx$",
}


def page(board: Board) -> str:
    parts = ["% Needs \\usepackage{booktabs}.\n"]
    for table in board.tables:
        caption = " ".join([f"{board.protocol}. {table.title}.", table.basis, LEGEND, *board.caveats])
        names, rows = header(table.main_metrics), [row.cells(table.main_metrics) for row in table.rows]
        parts.append(_table(caption, r"lp{0.2\linewidth}" + "r" * (len(names) - 2), names, rows))
    if board.published:
        rows = [figure.cells for figure in board.published]
        parts.append(_table(f"{board.protocol}. {TITLE}.", r"p{0.24\linewidth}lllp{0.2\linewidth}", HEADER, rows))
    return "\n".join(parts)


def _table(caption: str, columns: str, names: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    stacked = (r"\shortstack{" + r"\\".join(map(escape, name.split("_"))) + "}" for name in names)
    top, *body = (" & ".join(cells) + r" \\" for cells in (stacked, *(map(escape, row) for row in rows)))
    opening = [r"\begin{table}", r"\centering\scriptsize\setlength{\tabcolsep}{3pt}", rf"\caption{{{escape(caption)}}}"]
    grid = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", top, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*opening, *grid, r"\end{table}", ""])


def escape(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(str.maketrans(SPELT)))

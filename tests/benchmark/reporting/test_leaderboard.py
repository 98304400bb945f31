import csv
import html
import io
import re
import shlex
import shutil
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

import fslbench
from fslbench import UserError
from fslbench.experiments.request import Request
from fslbench.records import Hits, Tuning
from fslbench.registry import installed
from fslbench.reporting.boards import latex
from fslbench.reporting.boards.markdown import escape
from fslbench.reporting.boards.ranking import boards
from helpers import ROOT, execute

COMMITTED = ROOT / "leaderboards"


def rows():
    (page,) = fslbench.leaderboard().values()
    lines = [line[2:-2].split(" | ") for line in page.splitlines() if line.startswith("|")]
    return [line for line in lines if line[0] not in ("rank", "---")]


def test_seeds_pool_with_a_students_interval(add):
    for seed, accuracy in enumerate([60, 62, 64]):
        add(accuracy, seed=seed)
    add(70, method="better")
    add(99, split="validation")
    # 4.3027 * 2 / sqrt(3) = 4.97
    assert [row[1:-1] for row in rows()] == [["better", "70.00", "1", "0", "4"], ["ce", "62.00 ± 4.97", "3", "0", "4"]]


def test_a_row_is_marked_unless_a_paired_test_tells_it_from_the_leader(add):
    for method, accuracies in {"leader": [50, 60, 70], "steady": [49, 59.1, 68.9], "erratic": [52, 51, 68]}.items():
        for seed, accuracy in enumerate(accuracies):
            add(accuracy, method=method, seed=seed)
    add(10, method="unpaired", seed=7)
    assert [row[:2] for row in rows()] == [["1", "leader"], ["2", "steady"], ["3 ≈", "erratic"], ["4 ≈", "unpaired"]]


def test_with_one_shared_seed_the_test_is_over_images(add):
    for method, hits in {"leader": 80, "near": 78, "far": 70}.items():
        add(hits, method=method, outcomes={"accuracy": Hits.pack(np.arange(100) < hits)})
    # Two differences of 100 give 2 ± 2.8, and ten give 10 ± 6.0.
    assert [row[0] for row in rows()] == ["1", "2 ≈", "3"]


def test_rows_that_were_tuned_alike_are_also_ranked_apart(add):
    for method, trials in {"a": 8, "b": 8, "c": 9}.items():
        add(50, method=method, tuning=Tuning(study="s", space={}, trials=trials))
    tuned = fslbench.leaderboard()["digits-sym50"].partition("each tuned in 8 trials")[2]
    assert re.findall(r"\| (\w) \(tuned", tuned) == ["a", "b"]


@pytest.mark.parametrize("seeds", [[3], [0, 2]])
def test_a_rows_command_finds_its_runs(cli, no_workers, seeds):
    fslbench.sweep("ce", "digits-sym20", seeds=seeds, params={"epochs": 1, "nesterov": False})
    status, out, err = cli("", *shlex.split(html.unescape(rows()[0][-1]))[1:])
    assert (status, "already finished" in out + err) == (0, True)
    assert len(list(Path("results").rglob("record.json"))) == len(seeds)


def test_the_newest_record_of_a_run_counts(add, template):
    add(50, finished=template.finished + timedelta(days=1), code_hash="new")
    add(90)
    assert [row[2] for row in rows()] == ["50.00"]


def test_other_parameters_get_their_own_row(add, template):
    add(50)
    add(60, params=template.params | {"lr": 0.3}, overrides={"lr": 0.3}, oracles=["noise-rate"])
    assert [row[1] for row in rows()] == ["ce (lr=0.3, oracle: noise-rate)", "ce"]


@pytest.mark.parametrize("field", [{"budget": "paper"}, {"backbone": "b"}, {"data": "d"}, {"protocol_version": 2}])
def test_unlike_runs_never_share_a_ranking(add, field):
    add(50)
    add(60, **field)
    assert [row[0] for row in rows()] == ["1", "1"]


def test_failures_and_overspending_are_shown_but_not_ranked(add):
    add(50)
    add(90, method="fragile")
    add(0, method="fragile", seed=1, status="failed", metrics={})
    add(80, method="long", within_budget=False)
    assert [row[:5] for row in rows()] == [
        ["1", "ce", "50.00", "1", "0"],
        ["-", "fragile", "90.00", "1", "1"],
        ["-", "long (over budget)", "80.00", "1", "0"],
    ]


@given(st.text(st.sampled_from("a _|<>*`[]\\&#é")))
def test_text_stays_text(text):
    assert html.unescape(escape(text)) == text
    assert not set(re.sub(r"&#\d+;|(?<=\w)_(?=\w)", "", escape(text))) & set("_|<>*`[]\\&#")


def test_names_cannot_break_the_table_or_leave_the_folder(add):
    add(50, method="<b>a|b\nc", protocol="../up")
    assert [html.unescape(row[1]) for row in rows()] == ["<b>a|b c"]
    fslbench.leaderboard(out="pages")
    assert [path.parent.name for path in Path().rglob("*.md")] == ["pages"]


HOSTILE = r"=cmd|' /C x'!A0 <script>alert(1)</script> \input{x} 100% $a_b^^5c$ & [c] --d"


def test_a_hostile_name_stays_text_in_every_format(add):
    add(50, method=HOSTILE, protocol=HOSTILE, budget=HOSTILE, metrics={"accuracy": 50, HOSTILE: 1})
    (text,), (page,), (source,) = (fslbench.leaderboard(format=kind).values() for kind in ("csv", "html", "latex"))
    cells = [cell for line in csv.reader(io.StringIO(text)) for cell in line]
    assert f"'{HOSTILE}" in cells
    assert not any(cell.startswith("=") for cell in cells)
    assert shlex.split(cells[-1])[3] == HOSTILE
    soup = BeautifulSoup(page, "html.parser")
    assert soup.select("td")[1].text == soup.h2.text == soup.select_one("svg title").text == HOSTILE
    assert len(soup.select("script")) == 1
    assert not soup.select("[src], link")
    assert "\\input" not in source
    assert (
        r"=cmd\textbar{}' /C x'!A0 \textless{}script\textgreater{}alert(1)\textless{}/script\textgreater{} "
        r"\textbackslash{}input\{x\} 100\% \$a\_b\textasciicircum{}\textasciicircum{}5c\$ \& {[}c{]} -{}-d & 50.00"
    ) in source


@given(st.text())
def test_latex_gets_no_command_but_ours(text):
    bare = re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\$\\(pm|approx)\$|\{[][*]?\}", "", latex.escape(text))
    assert not set(bare) & set("\\&%$#_{}^~\n")


def test_the_csv_holds_numbers_and_the_plot_places_them(add):
    for seed, accuracy in enumerate([60, 62, 64]):
        add(accuracy, seed=seed, seconds=50)
    add(70, method="better", seconds=100, oracles=["noise-rate"])
    best, second = csv.DictReader(io.StringIO(fslbench.leaderboard(format="csv")["leaderboard"]))
    assert (best["oracles"], best["accuracy_interval"], second["seeds"]) == ("noise-rate", "", "3")
    assert (float(second["accuracy"]), float(second["accuracy_interval"])) == (62, pytest.approx(4.968, abs=1e-3))
    points = BeautifulSoup(fslbench.leaderboard(format="html")["index"], "html.parser").select(".point")
    # The plot spans 60 to 700 across, for 0 to 100 seconds, and 270 to 20 down, for 62 to 70.
    assert [(p["transform"], float(p.circle["cy"])) for p in points] == [
        ("translate(380.0)", 270),
        ("translate(700)", 20),
    ]


def test_seconds_are_not_averaged_across_hardware(add, template):
    runs = [
        ("a", 0, "fast", 10),
        ("a", 1, "slow", 100),
        ("a", 2, "slow", 300),
        ("b", 0, "slow", 50),
        ("c", 0, "odd", 7),
    ]
    for method, seed, hardware, seconds in runs:
        environment = template.environment.model_copy(update={"hardware": hardware})
        add(60, method=method, seed=seed, seconds=seconds, environment=environment)
    rows = csv.DictReader(io.StringIO(fslbench.leaderboard(format="csv")["leaderboard"]))
    timed = [(row["seeds"], float(row["seconds"]), row["hardware"].split(",")[0]) for row in rows]
    assert timed == [("3", 200, "slow"), ("1", 50, "slow"), ("1", 7, "odd")]
    (page,) = fslbench.leaderboard().values()
    assert re.findall(r"\| 0 \| ([^|]+) \|", page) == ["200", "50", "7 †"]
    assert "from other hardware" in page


@pytest.mark.parametrize("change", [{"threads": 64}, {"precision": "float16"}, {"versions": {"torch": "9"}}])
def test_seconds_are_not_averaged_across_threads_precisions_or_torch_releases(add, template, change):
    add(60, method="a", seed=0, seconds=100, environment=template.environment.model_copy(update=change))
    add(60, method="a", seed=1, seconds=10)
    add(60, method="b", seed=0, seconds=50)
    rows = csv.DictReader(io.StringIO(fslbench.leaderboard(format="csv")["leaderboard"]))
    assert [float(row["seconds"]) for row in rows] == [10, 50]


def test_protocols_whose_names_would_share_a_file_each_get_one(add):
    for protocol in ("a b", "a/b", "a_b", "A_b", "é" * 300):
        add(50, protocol=protocol)
    fslbench.leaderboard(out="pages")
    assert len({path.name.casefold() for path in Path("pages").glob("*.md")}) == 5


@pytest.mark.parametrize("name", ["digits-sym50.md", "digits-sym50.tex", "leaderboard.csv", "index.html"])
def test_a_users_page_is_not_overwritten(add, name):
    add(50)
    fslbench.leaderboard(out=".")
    fslbench.leaderboard(out=".")
    Path(name).write_text("my notes")
    with pytest.raises(UserError, match="no generated leaderboard"):
        fslbench.leaderboard(out=".")
    assert Path(name).read_text() == "my notes"


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text[:99], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"seed":0', '"seed":"x"'), "damaged .'seed'"),
        (lambda text: text.replace('"count":500', '"count":5000000000000'), "damaged .*bits"),
        (lambda text: text.replace('"accuracy":50.0', '"accuracy":1e308'), "damaged .'metrics"),
        (lambda text: text.replace('"format":', '"format":9'), "newer format 9"),
    ],
)
def test_an_unreadable_record_is_named(add, edit, cause):
    path = add(50)
    path.write_text(edit(path.read_text()))
    with pytest.raises(UserError, match=f"{path.parent.name}.*{cause}"):
        fslbench.leaderboard()


def test_tables_need_no_torch(add):
    add(50)
    done = execute(
        [
            sys.executable,
            "-c",
            "import fslbench as f, sys; f.leaderboard(out='.'); f.verify(); print('torch' in sys.modules)",
        ]
    )
    assert done.stdout == "False\n"


def test_the_committed_records_verify_and_their_tables_are_current():
    assert [verdict for verdict in fslbench.verify(COMMITTED / "records") if not verdict.ok] == []
    assert sum(path.stat().st_size for path in COMMITTED.rglob("*")) < 20_000_000
    for number, path in enumerate(sorted(COMMITTED.rglob("record.json"), reverse=True)):
        Path(f"results/{number}").mkdir(parents=True)
        shutil.copy(path, f"results/{number}")
    fslbench.leaderboard(out="pages")
    built, kept = (
        {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.*") if path.suffix != ".toml"}
        for folder in (Path("pages"), COMMITTED)
    )
    stale = sorted(name for name in built.keys() | kept.keys() if built.get(name) != kept.get(name))
    assert not stale, "run: fslbench leaderboard --results-dir leaderboards/records --out leaderboards"


def test_the_committed_rows_commands_still_give_their_parameters():
    for board in boards(fslbench.read_records(COMMITTED / "records")):
        for record in (row.newest for table in board.tables for row in table.rows):
            if record.method in installed().classes["method"]:
                request = Request.make(record.method, record.protocol, budget=record.budget, params=record.overrides)
                assert request.checked().plan.values == record.params, (record.method, record.protocol)

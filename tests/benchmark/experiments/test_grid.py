from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fslbench import UserError
from fslbench.experiments.blocks import read_blocks
from fslbench.experiments.grid import expand

FILE = """
protocols = ["digits-sym20", "glyphs-multiclass-1shot"]
seeds = 2
params = {epochs = 3}

[[runs]]
methods = ["ce", "cosine-means", "sghnet"]
grid = {batch_size = [32, 64]}
variants.gentle = {method = "gce", params = {batch_size = 16}, grid = {lr = [0.01, 0.02]}}

[[runs]]
methods = ["elr"]
seeds = [5]
params = {lr = 0.3}

[slurm]
partition = "gpu"
"""


def cells(text=None, encoding="utf-8", **arguments):
    if text is not None:
        Path("sweep.toml").write_bytes(text.encode(encoding))
    found, _ = expand(read_blocks(None if text is None else "sweep.toml", arguments)[0], {})
    return [(cell.request.protocol.name.partition("-")[0], cell.request.label, cell.block.seeds) for cell in found]


def test_each_method_takes_the_parameters_that_it_has_and_a_variant_keeps_its_own():
    assert [cell for cell in cells(FILE) if "sghnet" not in cell[1]] == [
        ("digits", "ce epochs=3 batch_size=32", [0, 1]),
        ("digits", "ce epochs=3 batch_size=64", [0, 1]),
        ("glyphs", "cosine-means", [0, 1]),
        ("digits", "gentle epochs=3 batch_size=16 lr=0.01", [0, 1]),
        ("digits", "gentle epochs=3 batch_size=16 lr=0.02", [0, 1]),
        ("digits", "elr epochs=3 lr=0.3", [5]),
    ]
    assert read_blocks("sweep.toml", {})[1] == {"partition": "gpu"}
    assert cells(FILE, seeds=1, params={"epochs": 1})[-1] == ("digits", "elr epochs=1 lr=0.3", [0])


def test_a_method_whose_needs_are_not_met_is_skipped_with_a_note():
    found, notes = expand(read_blocks(None, {"methods": "all", "protocols": "cub-multiclass-1shot"})[0], {})
    assert {"baseline", "fdhnet"} < {cell.request.method.name for cell in found}
    assert any(note.startswith("skipped: sghnet needs class-vectors") for note in notes)


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffmethods = ["ce", "gce"]\r\nprotocols = ["digits-sym20"]\r\nseeds = 2\r\n',
        '# my sweep\n\nMethod = "CE, gce"\nPROTOCOL = "Digits-Sym20"\nseeds = "0-1"\nbudget = "Quick"',
        'protocol = "digits-sym20"\n[runs]\nmethods = "ce gce"\nseeds = [0, 1, 1]',
    ],
)
def test_a_file_as_people_write_it(text):
    assert cells(text) == [("digits", "ce", [0, 1]), ("digits", "gce", [0, 1])]


@given(st.lists(st.integers(0, 999), min_size=2, unique=True), st.sampled_from([",", " ", ", "]))
def test_listed_seeds_are_read_back(seeds, separator):
    fields = {"methods": "ce", "protocols": "p", "seeds": separator.join(map(str, seeds))}
    assert read_blocks(None, fields)[0][0].seeds == seeds


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("seed = 3", "did you mean 'seeds'"),
        ("seeds = 0", "give a count"),
        ("seeds = 999999999", "give a count"),
        ("seeds = '5-2'", "give a count"),
        ("seeds = [-1]", "bad seeds.0"),
        ("seeds = 40000\ngrid = {lr = [0.1, 0.2]}", "80,000 runs, and the limit is 50,000"),
        ("params = {learning_rate = 1}", "unknown parameter 'learning_rate'"),
        ("params = {lr = -1}", "bad parameter lr=-1"),
        ("params = {lr = 1}\ngrid = {lr = [2]}", "both set and in the grid"),
        ("grid = {lr = []}", "bad grid.lr"),
        ("variants.gce = {method = 'ce'}", "needs another name"),
        ("variants.mine = {lr = 1}", "bad variants.mine.method"),
        ("prune = true", "add trials"),
        ("method = 'gce'", "mean the same"),
        ("runs = 3", "must be tables"),
        ("budget = 'long'", "unknown budget"),
        ("split = 'train'", "unknown split"),
        ("seeds = ", "line 3"),
    ],
)
def test_a_mistake_is_named(more, cause):
    with pytest.raises(UserError, match=cause):
        cells(f'methods = ["ce"]\nprotocols = ["digits-sym20"]\n{more}\n')


def test_nothing_to_run():
    with pytest.raises(UserError, match="needs methods and protocols"):
        cells(methods="ce")
    with pytest.raises(UserError, match="no method fits"):
        cells(methods="ce", protocols="glyphs-5way1shot")


def test_a_file_in_notepads_unicode_is_read():
    assert cells(FILE, "utf-16") == cells(FILE)

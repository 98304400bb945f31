"""Finds a run or a study, and saves its figures."""

import logging
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from fslbench.errors import UserError
from fslbench.files import PathLike, atomic_write, ensure_writable, safe_name, saving
from fslbench.records import ARRAYS_NAME, FILE_NAME, SHEET_NAME, STUDIES, Identity, Record, Tally, read_runs
from fslbench.reporting import figures, hallucinations
lazy from fslbench.reporting import study_figures
lazy from fslbench.studies.storage import Storage
lazy from fslbench.studies.study import Study

log = logging.getLogger(__name__)
PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}  # names stay text


def report(
    run: PathLike | None = None,
    *,
    method: str | None = None,
    protocol: str | None = None,
    budget: str | None = None,
    seed: int | None = None,
    results_dir: PathLike = "results",
    out: PathLike | None = None,
    study: bool | str = False,
    storage: PathLike | None = None,
) -> dict[str, Path]:
    """Draw the newest run that fits, from the folder or record `run` or else from `results_dir`.

    Returns the pictures by name, as far as the method gives cause for them: `curves`; for noisy labels, `transition`,
    `trust` and `suspects`; for multi-class runs, `tsne`, `isomap` and `nearest`; for episodic ones, `episodes`. A trial
    or a tuned run adds its study's `history` and `importances`. With `study`, only the newest that fits, or the one so
    named, is drawn.
    """
    given = {"method": method, "protocol": protocol, "budget": budget, "seed": seed}
    wanted, results = {name: v for name, v in given.items() if v is not None}, Path(results_dir).expanduser()
    if study:
        fitting = [s for s in _studies(storage, results, method) if _fits(s.design, wanted) and study in (True, s.name)]
        if not fitting:
            raise UserError(f"no study with a trial fits in {results} or the storage; make one with `fslbench tune`")
        return _draw_study(fitting[-1], Path(out or results / STUDIES / safe_name(fitting[-1].name)))
    folder, record = _newest(Path(run or results).expanduser(), wanted)
    paths = _draw_run(folder, record, Path(out or folder))
    if record.tuning or record.split == "validation":
        for found in reversed(_studies(storage, results, record.method)):
            trials = {Path(trial.run).name for trial in found.history if trial.run}
            if folder.resolve().name in trials or (record.tuning and record.tuning.study == found.name):
                return paths | _draw_study(found, Path(out or folder))
    return paths


def _studies(storage: PathLike | None, results: Path, method: str | None) -> list[Study]:
    return [study for study in Storage(storage, results).studies(method) if study.trials]


def _draw_study(study: Study, target: Path) -> dict[str, Path]:
    log.info("drawing the study %s", study.name)
    with matplotlib.rc_context(PLAIN_TEXT):
        drawn = {"history": study_figures.history(study)}
        if shares := study_figures.importances(study):
            drawn["importances"] = study_figures.bars(shares, sum(trial.status == "ok" for trial in study.history))
        return _save(drawn, f"{study.design.method} on {study.design.protocol}, budget {study.design.budget}", target)


def _draw_run(folder: Path, record: Record, target: Path) -> dict[str, Path]:
    title = f"{record.method} on {record.protocol}, budget {record.budget}, seed {record.seed}"
    log.info("drawing %s", title)
    arrays = _arrays(folder / ARRAYS_NAME)
    with matplotlib.rc_context(PLAIN_TEXT):
        drawn = {"curves": figures.curves(record)} if record.curves else {}
        if isinstance(tally := record.outcomes.get("accuracy"), Tally):
            drawn["episodes"] = figures.episodes(tally)
        if "transition" in arrays:
            drawn["transition"] = figures.transition(arrays)
        if "trust" in arrays:
            drawn["trust"] = figures.trust(arrays, record.metrics.get("trust_auc"))
        if "points_features" in arrays:
            drawn |= {kind: hallucinations.projections(arrays, kind) for kind in hallucinations.PROJECTIONS}
        if "images_shot" in arrays:
            drawn["nearest"] = hallucinations.nearest_images(arrays)
        if not drawn:
            raise UserError(f"the run in {folder} finished no epoch, so there is nothing to draw")
        return _save(drawn, title, target) | _contact_sheet(folder, target.expanduser())


def _contact_sheet(folder: Path, target: Path) -> dict[str, Path]:
    """The run drew it, when it had the images."""
    if not (source := folder / SHEET_NAME).exists():
        return {}
    with saving(target, "repeat the command"), atomic_write(target / SHEET_NAME) as file:
        file.write(source.read_bytes())
    return {"suspects": target / SHEET_NAME}


def _save(drawn: dict[str, Figure], title: str, target: Path) -> dict[str, Path]:
    ensure_writable(target := target.expanduser(), "--out")
    paths = {name: target / f"{name}.png" for name in drawn}
    for name, figure in drawn.items():
        figure.suptitle(title)
        with saving(target, "repeat the command"), atomic_write(paths[name]) as file:
            figure.savefig(file, format="png", dpi=120)
    return paths


def _fits(identity: Identity, wanted: dict[str, Any]) -> bool:
    return all(str(getattr(identity, name)).lower() == str(value).lower() for name, value in wanted.items())


def _newest(place: Path, wanted: dict[str, Any]) -> tuple[Path, Record]:
    runs = {place.parent: Record.read(place)} if place.is_file() else read_runs(place)
    for folder, record in reversed(runs.items()):
        if _fits(record, wanted):
            return folder, record
    terms = " and ".join(f"{name} {value}" for name, value in wanted.items())
    raise UserError(f"{place} holds no {FILE_NAME}{terms and ' with ' + terms}; make one with `fslbench run`")


def _arrays(path: Path) -> dict[str, NDArray[Any]]:
    if not path.exists():
        log.info("only curves can be drawn, since %s is not beside the record", path.name)
        return {}
    try:
        with path.open("rb") as file:
            return dict(np.load(file, allow_pickle=False))
    except (OSError, ValueError, EOFError, BadZipFile, ZlibError) as error:
        raise UserError(f"{path} is damaged; delete it to draw only the curves") from error

"""Keeps studies in Optuna's storage."""

import json
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import BaseJournalBackend

from fslbench.errors import UserError, one_line
from fslbench.files import PathLike, atomic_write, safe_name
from fslbench.records import MAX_BYTES, STUDIES
from fslbench.studies.study import ATTRIBUTE, FORMAT, Design, Study, Trial, quiet

SUFFIX = ".journal"


class _Journal(BaseJournalBackend):
    """Optuna's journal format, replaced whole at each write: it needs no lock, and a kill cannot tear it."""

    def __init__(self, path: Path) -> None:
        if path.exists() and path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
        self._path = path
        # What follows the last line break is a line that another program left half written.
        self._lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._lines[log_number_from:]]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._lines += [json.dumps(entry).encode() for entry in logs]
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(self._path) as file:
            file.write(b"\n".join([*self._lines, b""]))


class Storage:
    """A file for each study in the results folder, or one database. It holds only trials that are over."""

    def __init__(self, url: PathLike | None, results_dir: Path) -> None:
        self._url, self._results_dir = str(url or os.environ.get("FSLBENCH_STORAGE") or ""), results_dir
        if self._url and "://" not in self._url:
            raise UserError(f"the storage {self._url!r} is no database URL; give one like sqlite:///studies.db")

    def place(self, name: str) -> str:
        """What optuna-dashboard opens, less any password."""
        return _without_password(self._url) or str(self._path(name))

    def studies(self, method: str | None = None) -> list[Study]:
        """From the oldest to the newest. Other programs' studies in the same database are passed over."""
        if self._url:
            with self._opened("") as storage:
                names = optuna.get_all_study_names(storage)
        else:
            names = sorted(path.stem for path in (self._results_dir / STUDIES).glob(f"*{SUFFIX}"))
        start = f"{safe_name(method)}-".lower() if method else ""
        found = (self.load(name) for name in names if name.lower().startswith(start))
        return sorted(filter(None, found), key=lambda study: study.updated)

    def load(self, name: str) -> Study | None:
        with self._opened(name) as storage:
            if name not in optuna.get_all_study_names(storage):
                return None
            return self._read(optuna.load_study(study_name=name, storage=storage))

    def add(self, design: Design, trials: Mapping[int, Trial]) -> Study:
        """Create the study if need be, and append those of the trials, by number, that come next in it."""
        with self._opened(design.name) as storage:
            stored = optuna.create_study(
                study_name=design.name, storage=storage, direction="maximize", load_if_exists=True
            )
            if ATTRIBUTE not in stored.user_attrs:
                stored.set_user_attr(ATTRIBUTE, design.model_dump(mode="json"))
            study = self._read(stored)
            assert study
            while trial := trials.get(study.trials):
                stored.add_trial(trial.for_optuna(design))
                study.history.append(trial)
            return study

    def _read(self, stored: optuna.Study) -> Study | None:
        if not (fields := stored.user_attrs.get(ATTRIBUTE)):
            return None
        if fields["format"] > FORMAT:
            raise UserError(f"the study {stored.study_name} has the newer format {fields['format']}; upgrade fslbench")
        history: list[Trial] = []
        for trial in stored.get_trials(deepcopy=False):
            # Two tuners that share a database may both append a trial, and then the first counts.
            if (own := trial.user_attrs.get(ATTRIBUTE)) and own["number"] == len(history):
                scores = trial.intermediate_values
                history.append(Trial(**own, curve=[scores.get(epoch + 1) for epoch in range(max(scores, default=0))]))
        return Study(stored.study_name, Design.model_validate(fields), history, self._results_dir)

    def _path(self, name: str) -> Path:
        return self._results_dir / STUDIES / f"{name}{SUFFIX}"

    @cached_property
    def _database(self) -> RDBStorage:
        # A server may drop the connection while a trial trains. The pool then replaces it, and need not log that.
        options = {"pool_pre_ping": True, "pool_logging_name": "fslbench"}
        logging.getLogger("sqlalchemy.pool.impl.QueuePool.fslbench").setLevel(logging.CRITICAL)
        try:
            return RDBStorage(self._url, options)
        except Exception:  # another tuner may be creating the tables
            time.sleep(2)
            return RDBStorage(self._url, options)

    @contextmanager
    def _opened(self, name: str) -> Iterator[BaseStorage]:
        try:
            with quiet():
                yield self._database if self._url else JournalStorage(_Journal(self._path(name)))
        except UserError:
            raise
        except Exception as error:  # each database driver has errors of its own
            cause = _without_password(one_line(error.__cause__ or error))[:300]
            advice = "check the URL and its driver" if self._url else "make room, or move a damaged file away"
            raise UserError(f"cannot use the studies in {self.place(name)} ({cause}); {advice}") from None


def _without_password(text: str) -> str:
    return re.sub(r"(?i)(password=)[^&\s]*", r"\1***", re.sub(r"(://[^:/@\s]*:)\S*@", r"\1***@", text))

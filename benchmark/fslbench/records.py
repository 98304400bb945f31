"""The record: what one run produced, as a small JSON file."""

import base64
import json
import logging
from datetime import UTC, datetime
from pathlib import Path
from stat import S_ISREG
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from fslbench.errors import UserError
from fslbench.files import atomic_write
from fslbench.params import Space
from fslbench.streams import digest

log = logging.getLogger(__name__)
FORMAT = 4  # format 3 lacks `accepted_as` and `reported`, format 2 also `variant` and `tuning`, format 1 also `Tally`
FILE_NAME = "record.json"
ARRAYS_NAME = "predictions.npz"
STUDIES = "studies"  # their folder, below the results folder
SUSPECTS_NAME, SHEET_NAME, CLASSIFIER_NAME = TAKE_HOME = "suspects.csv", "suspects.png", "classifier.safetensors"
GIVEN_LABELS = "Accuracy is measured against the given labels, some of which may be wrong."
UNPREDICTED_CLASSES = "unpredicted_classes"  # the fact that names scored classes which the model never predicts
MAX_BYTES = 50_000_000  # a 300-epoch record takes about 50 kB
MAX_NUMBER = 10**12  # of a metric, a count or the seconds, so that no sum of them overflows

Number = Annotated[float, Field(ge=-MAX_NUMBER, le=MAX_NUMBER)]
Split = Literal["test", "validation"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Hits(Frozen):
    """One bit a scored image: was it classified correctly?"""

    count: int = Field(ge=1)
    bits: str

    @model_validator(mode="after")
    def _has_a_bit_for_each(self) -> Self:
        if len(base64.b64decode(self.bits, validate=True)) != (self.count + 7) // 8:
            raise ValueError(f"the bits are not {self.count:,}")
        return self

    @classmethod
    def pack(cls, hits: NDArray[np.bool_]) -> Self:
        return cls(count=len(hits), bits=base64.b64encode(np.packbits(hits).tobytes()).decode())

    def unpack(self) -> NDArray[np.bool_]:
        return np.unpackbits(np.frombuffer(base64.b64decode(self.bits), np.uint8), count=self.count).astype(bool)


class Tally(Frozen):
    """How many of `count` images each trial or episode classified correctly."""

    count: int = Field(ge=1, le=MAX_NUMBER)
    hits: list[int] = Field(min_length=1)

    @model_validator(mode="after")
    def _is_within_its_count(self) -> Self:
        if min(self.hits) < 0 or max(self.hits) > self.count:
            raise ValueError(f"hits must be from 0 to {self.count:,}")
        return self

    def percentages(self) -> NDArray[np.float64]:
        return 100 * np.array(self.hits) / self.count


class Identity(Frozen):
    """What makes two runs the same experiment."""

    method: str
    method_version: int
    params: dict[str, JsonValue]
    protocol: str
    protocol_version: int
    budget: str
    backbone: str
    data: str
    """The fingerprint of the images and labels, before any seeded draw."""
    split: Split
    seed: int

    def key(self) -> str:
        return digest(self.model_dump(mode="json", include=set(Identity.model_fields)))

    def compute_row_key(self) -> str:
        """Return a key that is equal for the seeds of one experiment."""
        return digest(self.model_dump(mode="json", include=set(Identity.model_fields) - {"seed"}))


class Environment(Frozen):
    device: str
    hardware: str
    threads: int
    precision: str
    compiled: bool
    versions: dict[str, str]


class Tuning(Frozen):
    """The study whose winner a run used."""

    study: str
    space: Space
    trials: int


class Record(Identity):
    format: int = FORMAT
    family: str
    status: Literal["ok", "failed"]
    error: str | None = None
    overrides: dict[str, JsonValue]
    """The parameters that differ from the preset."""
    variant: str | None = None
    """What a sweep called this method with these parameters."""
    tuning: Tuning | None = None
    within_budget: bool
    oracles: list[str]
    code_hash: str
    accepted_as: str | None = None
    """The later `code_hash` that a sweep accepted this record for, on request."""
    environment: Environment
    finished: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    reported: AwareDatetime | None = None
    """When a command reused it while the tables showed another revision's record."""
    seconds: Number
    """Training and scoring, earlier stages included, summed over resumes."""
    headline: str
    """The metric that ranks and tunes."""
    metrics: dict[str, Number] = {}
    facts: dict[str, JsonValue]
    """What the protocol drew, such as the realised noise rate."""
    selected_epoch: int | None = None
    """The best epoch on validation data, counted from 1."""
    curves: dict[str, list[float | None]] = {}
    outcomes: dict[str, Hits | Tally] = {}

    @model_validator(mode="after")
    def _has_its_headline(self) -> Self:
        if self.status == "ok" and self.headline not in self.metrics:
            raise ValueError(f"the metric {self.headline!r} is missing")
        return self

    @property
    def revision(self) -> str:
        """The code that it counts for. A row pools only records of one revision."""
        return self.accepted_as or self.code_hash

    @property
    def last_reported(self) -> datetime:
        return self.reported or self.finished

    @property
    def unpredicted_classes(self) -> list[str]:
        """The scored classes that the final model never predicts."""
        names = self.facts.get(UNPREDICTED_CLASSES)
        return list(map(str, names)) if isinstance(names, list) else []

    def write(self, path: Path) -> None:
        with atomic_write(path) as file:
            file.write(self.model_dump_json().encode() + b"\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            if not S_ISREG((entry := path.stat()).st_mode):
                raise ValueError("it is no plain file")
            if entry.st_size > MAX_BYTES:
                raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
            fields = json.loads(path.read_bytes())
            if isinstance(fields, dict) and isinstance(fields.get("format"), int) and fields["format"] > FORMAT:
                raise UserError(f"the record {path} has the newer format {fields['format']}; upgrade fslbench")
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))!r}: {first['msg']}"
        except (OSError, ValueError, RecursionError) as error:
            cause = str(error)
        raise UserError(f"the record {path} is damaged ({cause}); delete it, or repeat its run")


def read_runs(folder: Path) -> dict[Path, Record]:
    """Every record under `folder`, by its own folder, from the oldest to the newest.

    An unreadable record raises `UserError`, unless it is of a validation run, which no table ranks.
    """
    if not folder.is_dir():
        raise UserError(f"there is no results folder {folder}; name one with --results-dir")
    runs = {}
    for path in sorted(folder.rglob(FILE_NAME)):
        try:
            runs[path.parent] = Record.read(path)
        except UserError as error:
            if not path.parent.name.startswith("validation-"):  # leaving out a test run would change its row's mean
                raise
            log.warning("skipping a validation run: %s", error)
    return dict(sorted(runs.items(), key=lambda run: run[1].last_reported))

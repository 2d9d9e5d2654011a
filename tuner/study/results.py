"""`results.json`. `docs/formats.md` describes each field."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tuner.device.statistics import Median
from tuner.device.timer import Cache, Card
from tuner.errors import TunerError
from tuner.files import read_text
from tuner.kernel.config import Config
from tuner.program.spec import SpecEntry
from tuner.study.cost import Cost
from tuner.toolchain.registers import Registers
from tuner.verdict import Verdict

LEADERS = 5  # The trials that a summary shows.


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Samples(_Frozen):
    """What is behind a measured `time_us`: the finals if it was in them, or else the survey."""

    interval_us: tuple[float, float]
    survey_us: tuple[float, ...]
    finals_us: tuple[float, ...]


class Trial(_Frozen):
    id: int
    config: Config
    verdict: Verdict
    reason: str
    time_us: float | None = None
    samples: Samples | None = None
    registers: Registers | None = None


class Measurement(_Frozen):
    card: Card
    l2: Cache
    ties: tuple[int, ...]  # Trials that cannot be told from the best.
    beats_baseline: bool | None  # None if the baseline has no time.
    achieved_gb_s: float | None
    drift_in_finals: float | None
    drift_since_survey: float | None
    estimate_correlation: float | None
    calibration: Cost | None  # The estimate's weights, fitted to these timings.
    disagreements: tuple[int, ...]  # Trials that the simulator passed and the device did not.


class Spec(_Frozen):
    status: Literal["proved", "not_needed", "none"]
    note: str
    trial: int | None = None
    failures: dict[int, str] = {}  # Better trials that fail in the whole program.
    entry: SpecEntry | None = None


class Results(_Frozen):
    format: Literal[1] = 1
    workload: str
    kernel: str
    parameters: dict[str, bool | int | float | str]
    dynamic: int
    loops: dict[str, tuple[str, ...]]  # For each op of a config, what its entries stand for.
    target: str
    compiled_for: str
    toolchain: str
    ranking: Literal["measured", "estimated"]
    timed_by: str
    measurement: Measurement | None
    baseline: Trial
    best: Trial | None
    trials: tuple[Trial, ...]
    spec: Spec | None = None
    skipped: dict[str, str] = {}  # Dispatches of the program, each with the reason.
    # The program's further dispatches, as `search` returns them. Each has its own file.
    others: tuple["Results", ...] = Field(default=(), exclude=True)

    @classmethod
    def read(cls, path: Path) -> "Results":
        try:
            return cls.model_validate_json(read_text(path))
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise TunerError(
                f"{path} is not a results file of format 1: {where} {first['msg']}"
            ) from None

    def beats_baseline(self, trial: Trial) -> bool:
        if trial.time_us is None or self.baseline.time_us is None:
            return trial.time_us is not None
        if not (trial.samples and self.baseline.samples):
            return trial.time_us < self.baseline.time_us
        theirs = Median(self.baseline.time_us, *self.baseline.samples.interval_us)
        return Median(trial.time_us, *trial.samples.interval_us).beats(theirs)

    def ranked(self) -> list[Trial]:
        return ranked(self.trials)


def ranked(trials: tuple[Trial, ...]) -> list[Trial]:
    """The trials that have a time, best first. Finalists lead, since theirs are the surer times."""
    timed = [trial for trial in trials if trial.time_us is not None]
    return sorted(timed, key=lambda t: (not (t.samples and t.samples.finals_us), t.time_us, t.id))

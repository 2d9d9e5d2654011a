"""Evidence for a trial on which a device and the simulator disagree."""

from pathlib import Path

from tuner.device.timings import Clock, Timing
from tuner.files import write_atomically
from tuner.progress import Progress
from tuner.resources import render
from tuner.study.study import Study
from tuner.timing.packing import pack
from tuner.workers.pool import Pool


def folder_of_trial(trial: int) -> Path:
    """Relative to the study."""
    return Path("repro", f"trial_{trial}")


def write_disagreement(study: Study, clock: Clock, timing: Timing, workers: Pool) -> None:
    record, tunable = study.records[timing.trial], study.tunable
    folder = study.folder / folder_of_trial(record.id)
    if (folder / "README.md").exists():
        return
    binary = f"kernel{tunable.target.backend.binary_suffix}"
    write_atomically(folder / "kernel.mlir", tunable.render(record.config))
    write_atomically(folder / binary, study.executable(record.id).code)
    pack(study, [record.id], workers, Progress()).write(folder / "bundle.zip")
    report = render(
        "reports/disagreement.md.j2",
        subject=study.subject,
        record=record,
        clock=clock,
        timing=timing,
        binary=binary,
    )
    write_atomically(folder / "README.md", report)

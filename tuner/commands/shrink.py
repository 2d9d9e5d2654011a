"""`tuner shrink`."""

import contextlib
import re
from pathlib import Path

from tuner.commands.options import DEFAULT_DYNAMIC, check_numbers
from tuner.commands.sources import load_source
from tuner.errors import TunerError
from tuner.gates.pipeline import Candidate, judge
from tuner.kernel.cases import read_cases
from tuner.program.dispatches import Program
from tuner.progress import Progress
from tuner.repro.causes import COMPILER_FAULTS
from tuner.repro.of_study import FULL_BUDGET, write_reproducers
from tuner.repro.shrink import Shrinker
from tuner.repro.writing import REPORT, write_reproducer
from tuner.study.ranking import results_of
from tuner.study.study import open_study
from tuner.toolchain.target import Target, load_target
from tuner.verdict import Rejection
from tuner.workers.pool import local_pool


def shrink(
    path: str | Path,
    *,
    target: str | None = None,
    dynamic: int | None = None,
    out: str | Path | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> list[Path]:
    """Write a bug report for each failing kernel of an MLIR file, or each cause in a study.

    A file's reports go under `out`, or `repro/`, and a study's into the study. Returns their paths.
    """
    check_numbers(dynamic=dynamic, jobs=jobs)
    path, progress, extent = Path(path), progress or Progress(), dynamic or DEFAULT_DYNAMIC
    with contextlib.closing(local_pool(jobs)) as workers:
        if path.is_dir():
            if target or dynamic or out:
                raise TunerError("a study has its own target, extent and folder for reports")
            with open_study(path) as study:
                return write_reproducers(
                    study, results_of(study, None), workers, progress, fully=True
                )
        try:
            gpu = load_target(target) if target else workers.run(_target_of, path)
            source = workers.run(load_source, str(path), gpu, {}, extent, (), None)
        except Rejection as failure:
            raise TunerError(f"cannot read {path}: {failure.reason}") from None

        reports = []
        progress.begin("Shrinking failures", len(source.tunables))
        for number, tunable in enumerate(source.tunables):
            config = tunable.default
            outcome = judge(
                workers, Candidate(tunable.kernel, config, tunable.render(config), gpu, extent)
            )
            if outcome.verdict in COMPILER_FAULTS:
                name = re.sub(r"\W", "_", f"{path.stem}_{number}" if number else path.stem)
                folder = Path(out or "repro", name)
                shrunk = Shrinker(workers, extent, FULL_BUDGET).shrink(tunable, config, ())
                write_reproducer(folder, shrunk, extent)
                reports.append(folder / REPORT)
            else:
                progress.note(f"@{tunable.kernel.name} is {outcome.verdict}: {outcome.reason}.")
            progress.advance(outcome.verdict)
        return reports


def _target_of(path: Path) -> Target:
    program = Program.read(path)
    if not program.is_pipeline_test:
        raise TunerError(f"{path} names no target; give one with --target")
    return read_cases(program.content.decode(), str(path), None)[0].target

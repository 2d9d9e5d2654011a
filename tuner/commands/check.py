"""`tuner check`."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tuner.commands.options import DEFAULT_DYNAMIC, positive
from tuner.errors import TunerError
from tuner.files import read_text
from tuner.gates.pipeline import Candidate, Outcome, judge
from tuner.kernel.cases import Case, read_cases
from tuner.kernel.read import read_dispatch
from tuner.progress import Progress
from tuner.toolchain.target import Target, load_target
from tuner.verdict import Rejection, Verdict
from tuner.workers.pool import Pool, local_pool


@dataclass(frozen=True)
class Checked:
    file: str
    kernel: str
    target: str
    verdict: Verdict
    reason: str


def check(
    files: Iterable[str | Path],
    *,
    target: str | None = None,
    dynamic: int | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> list[Checked]:
    """Put each kernel of some pipeline tests through the gates.

    `target` replaces the one that a file names. Raises `TunerError`, before any kernel is run, if
    a file cannot be read or parsed.
    """
    positive(dynamic=dynamic, jobs=jobs)
    progress = progress or Progress()
    wanted = load_target(target) if target else None
    with contextlib.closing(local_pool(jobs)) as workers:
        paths = [str(file) for file in files]
        per_file = workers.each(lambda path: _cases(workers, path, wanted), paths)
        cases = [
            (path, case) for path, found in zip(paths, per_file, strict=True) for case in found
        ]
        for name in sorted({case.target.name for _, case in cases if case.target_assumed}):
            progress.note(f"Taking {name} where a file names no architecture; --target overrides.")

        progress.begin("Checking kernels", len(cases))
        extent = dynamic or DEFAULT_DYNAMIC
        outcomes = workers.each(lambda item: _outcome(workers, item[1], extent), cases)
        checked = []
        for (path, case), outcome in zip(cases, outcomes, strict=True):
            checked.append(
                Checked(path, case.name, case.target.name, outcome.verdict, outcome.reason)
            )
            progress.advance(outcome.verdict)
        return checked


def _cases(workers: Pool, path: str, target: Target | None) -> list[Case]:
    try:
        return workers.run(read_cases, read_text(Path(path)), path, target)
    except Rejection as failure:
        raise TunerError(f"cannot parse {path}: {failure.reason}") from None


def _outcome(workers: Pool, case: Case, extent: int) -> Outcome:
    try:
        kernel, config = workers.run(read_dispatch, case.source)
    except Rejection as rejection:
        return Outcome(rejection.verdict, rejection.reason)
    return judge(workers, Candidate(kernel, config, case.source, case.target, extent))

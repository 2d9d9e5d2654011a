"""`tuner update`."""

import codecs
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tuner.commands.check import outcome_of
from tuner.commands.options import DEFAULT_DYNAMIC, check_numbers
from tuner.errors import TunerError
from tuner.files import check_writable, read_bytes, read_text, write_atomically
from tuner.kernel.cases import SPLIT_MARKER, Case, read_cases
from tuner.progress import Progress
from tuner.toolchain import tools
from tuner.upgrade.refresh import refreshed
from tuner.upgrade.run_lines import Run, read_runs
from tuner.verdict import Rejection, Verdict
from tuner.workers.pool import Pool, local_pool


@dataclass(frozen=True)
class Updated:
    """`stale` is what `check_only` gives for `updated`. A `refused` case is left as it was."""

    file: str
    kernel: str
    status: Literal["current", "updated", "stale", "refused"]
    verdict: Verdict
    reason: str


def update(
    files: Iterable[str | Path],
    *,
    check_only: bool = False,
    allow_undecided: bool = False,
    dynamic: int | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> list[Updated]:
    """Move pipeline tests to the installed compiler: their syntax, and the checks that now fail.

    A case is changed only if its kernel is executed and is right, or with `allow_undecided` if it
    cannot be executed. Raises `TunerError`, before any file is changed, if one cannot be read.
    """
    check_numbers(dynamic=dynamic, jobs=jobs)
    progress = progress or Progress()
    with contextlib.closing(local_pool(jobs)) as workers:
        tests = [_Test(Path(file), workers, check_only) for file in files]
        progress.begin("Updating tests", sum(len(test.cases) for test in tests))
        found = []
        for test in tests:
            found += test.update(dynamic or DEFAULT_DYNAMIC, allow_undecided, progress)
        return found


class _Test:
    def __init__(self, path: Path, workers: Pool, check_only: bool) -> None:
        self._path, self._workers, self._check_only = path, workers, check_only
        self._text = read_text(path)
        self._runs: list[Run] = read_runs(self._text, str(path))
        try:
            self.cases: list[Case] = workers.run(read_cases, self._text, str(path), None)
        except Rejection as failure:
            raise TunerError(f"cannot read {path}: {failure.reason}") from None
        if not check_only:
            check_writable(path)

    def update(self, extent: int, allow_undecided: bool, progress: Progress) -> list[Updated]:
        workers, parts = self._workers, SPLIT_MARKER.split(self._text)
        outcomes = []
        for outcome, _ in workers.each(lambda case: outcome_of(workers, case, extent), self.cases):
            outcomes.append(outcome)
            progress.advance(outcome.verdict)

        found = []
        for number, old in enumerate(parts):
            judged = [(c, o) for c, o in zip(self.cases, outcomes, strict=True) if c.part == number]
            failure = None
            try:
                for case, outcome in judged:
                    is_excused = allow_undecided and outcome.verdict.undecided
                    if outcome.verdict is not Verdict.OK and not is_excused:
                        culprit = f"@{case.name}: " * (len(judged) > 1)
                        raise Rejection(outcome.verdict, culprit + outcome.reason)
                if judged:
                    cases = [case for case, _ in judged]
                    parts[number] = refreshed(
                        tools.in_installed_syntax(old), cases, self._runs, workers
                    )
            except Rejection as rejection:
                failure = rejection
            for case, outcome in judged:
                status = self._status(failure is not None, parts[number] != old)
                result = failure or outcome
                found.append(
                    Updated(str(self._path), case.name, status, result.verdict, result.reason)
                )

        markers = [*SPLIT_MARKER.findall(self._text), ""]
        text = "".join(part + marker for part, marker in zip(parts, markers, strict=True))
        if text != self._text and not self._check_only:
            self._save(text)
        return found

    def _status(
        self, refused: bool, changed: bool
    ) -> Literal["current", "updated", "stale", "refused"]:
        if refused:
            return "refused"
        return "current" if not changed else "stale" if self._check_only else "updated"

    def _save(self, text: str) -> None:
        """With the line ends and byte-order mark that it had."""
        before = read_bytes(self._path)
        if "\ufffd" in text and "\ufffd".encode() not in before:
            raise TunerError(f"{self._path} is not UTF-8, so saving it would change its comments")
        text = text.replace("\n", "\r\n") if b"\r\n" in before else text
        mark = codecs.BOM_UTF8 * before.startswith(codecs.BOM_UTF8)
        write_atomically(self._path, mark + text.encode())

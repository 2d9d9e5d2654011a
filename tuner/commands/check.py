"""`tuner check`."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.commands.options import DEFAULT_DYNAMIC, check_numbers
from tuner.commands.sources import unused_input_notes
from tuner.errors import TunerError
from tuner.gates.pipeline import Candidate, Outcome, judge
from tuner.kernel.cases import Case, read_cases
from tuner.kernel.config import VECTOR_DISTRIBUTE
from tuner.kernel.describe import describe
from tuner.kernel.read import read_dispatch
from tuner.program.arguments import parse_argument
from tuner.program.dispatches import Program, dispatches_of
from tuner.program.spec import spec_flag
from tuner.progress import Progress
from tuner.toolchain import mlir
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
    explanation: tuple[str, ...] = ()  # How its config distributes the work, in words.


def check(
    files: Iterable[str | Path],
    *,
    target: str | None = None,
    dynamic: int | None = None,
    inputs: Sequence[str] = (),
    spec: str | Path | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> list[Checked]:
    """Put each kernel of some pipeline tests or whole programs through the gates.

    A program's kernels are its VectorDistribute dispatches, with IREE's default configs or those
    of `spec`. `target` replaces the one that a test names. Raises `TunerError`, before any kernel
    is run, if a file cannot be read or `spec` matches nothing in it.
    """
    check_numbers(dynamic=dynamic, jobs=jobs)
    progress, extent = progress or Progress(), dynamic or DEFAULT_DYNAMIC
    options = load_target(target) if target else None, extent, inputs, Path(spec) if spec else None
    with contextlib.closing(local_pool(jobs)) as workers:

        def read(path: str) -> tuple[list[Case], list[str]]:
            try:
                return workers.run(_cases, path, *options)
            except Rejection as failure:
                raise TunerError(f"cannot read {path}: {failure.reason}") from None

        paths = [str(file) for file in files]
        found = list(zip(paths, workers.each(read, paths), strict=True))
        cases = [(path, case) for path, (in_file, _) in found for case in in_file]
        for note in dict.fromkeys(note for _, (_, notes) in found for note in notes):
            progress.note(note)

        progress.begin("Checking kernels", len(cases))
        outcomes = workers.each(lambda item: outcome_of(workers, item[1], extent), cases)
        checked = []
        for (path, case), (outcome, words) in zip(cases, outcomes, strict=True):
            checked.append(
                Checked(path, case.name, case.target.name, outcome.verdict, outcome.reason, words)
            )
            progress.advance(outcome.verdict)
        return checked


def _cases(
    path: str, target: Target | None, extent: int, inputs: Sequence[str], spec: Path | None
) -> tuple[list[Case], list[str]]:
    """The kernels of a file, and notes for the user."""
    program = Program.read(Path(path))
    if program.is_pipeline_test:
        if inputs or spec:
            raise TunerError(
                f"--input and --spec are for whole programs; {path} is a pipeline test"
            )
        cases = read_cases(program.content.decode(), path, target)
        assumed = [case.target.name for case in cases if case.target_assumed]
        return cases, [f"Taking {name} where a file names no architecture." for name in assumed]
    if target is None:
        raise TunerError(f"{path} names no target; give one with --target")

    arguments = [parse_argument(text) for text in inputs]
    dispatches = dispatches_of(program, target, extent, arguments)
    if not dispatches:
        raise TunerError(f"{path} has no dispatch to check")
    notes = []
    if spec:
        mlir.parse(Program.read(spec).content, str(spec))
        defaults = {dispatch.name: dispatch.source for dispatch in dispatches}
        dispatches = dispatches_of(program, target, extent, arguments, [spec_flag(spec, target)])
        changed = [d.name for d in dispatches if d.source != defaults[d.name]]
        if not changed:
            raise TunerError(f"{spec} matches nothing in {path}: no dispatch's config changes")
        notes.append(f"{spec} configures {', '.join(changed)}.")
    # With nothing else to show, those of other pipelines are reported as undecided.
    chosen = [d for d in dispatches if d.pipeline == VECTOR_DISTRIBUTE] or dispatches
    notes += [
        f"Skipping {d.name}: its pipeline is {d.pipeline}." for d in dispatches if d not in chosen
    ]
    notes += [note for dispatch in chosen for note in unused_input_notes(dispatch)]
    return [Case(d.name, d.source, target, supplied=d.supplied) for d in chosen], notes


def outcome_of(workers: Pool, case: Case, extent: int) -> tuple[Outcome, tuple[str, ...]]:
    """The verdict on a case, and its config in words."""
    try:
        kernel, config = workers.run(read_dispatch, case.source)
    except Rejection as rejection:
        return Outcome(rejection.verdict, rejection.reason), ()
    kernel = replace(kernel, supplied=case.supplied)
    outcome = judge(workers, Candidate(kernel, config, case.source, case.target, extent))
    caveat = " (with its tensor.empty accumulators filled first)" if case.as_written else ""
    loops = f"Its loops are {', '.join(map(str, kernel.root.loops))}."
    words = () if outcome.verdict is Verdict.ILLEGAL else describe(kernel, config)
    return replace(outcome, reason=outcome.reason + caveat), (loops, *words)

"""Choosing the config for a study's spec, and writing `spec.mlir` and `flags.txt`."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tuner.cache import remembered
from tuner.files import write_atomically
from tuner.program.proof import counterpart, default_is_right, prove
from tuner.program.spec import render_spec, spec_flag
from tuner.study.folder import OTHER_DISPATCHES, RESULTS
from tuner.study.results import Results, Spec
from tuner.study.study import Study
from tuner.toolchain import tools
from tuner.toolchain.target import Target
from tuner.verdict import Rejection, Verdict
from tuner.workers.pool import Pool

T = TypeVar("T")
_MOST_ATTEMPTS = 8


def choose_spec(study: Study, results: Results, workers: Pool) -> Spec:
    """The best config that is proved on the whole program, unless the default does as well."""
    program, tunable, extent = study.program(), study.tunable, study.subject.dynamic
    if program is None:
        return Spec(status="none", note="A pipeline test has no program to write a spec for.")
    kernel, target, baseline = tunable.kernel, tunable.target, results.baseline
    try:
        dispatch = _once(workers, counterpart, program, kernel, target, extent)
    except Rejection as failure:
        return Spec(status="none", note=f"There is no spec: {failure.reason}.")

    is_right = baseline.verdict is Verdict.OK
    if is_right and dispatch.name != kernel.name:  # A template's kernel only stands for it.
        try:
            is_right = _once(workers, default_is_right, dispatch, target, extent)
        except Rejection:
            is_right = False
    contenders = [t for t in results.ranked() if t.id != baseline.id]
    if is_right:
        contenders = [trial for trial in contenders if results.beats_baseline(trial)]

    failures: dict[int, str] = {}
    for trial in contenders[:_MOST_ATTEMPTS]:
        try:
            proof = _once(workers, prove, program, dispatch, kernel, trial.config, target, extent)
        except Rejection as failure:
            failures[trial.id] = str(failure)
            continue
        note = f"The spec sets trial {trial.id}, which in the whole program is {proof.reason}."
        return Spec(
            status="proved", note=note, trial=trial.id, failures=failures, entry=proof.entry
        )
    if is_right:
        note = "No spec is needed: IREE's default is right, and nothing that applies beats it."
        return Spec(status="not_needed", note=note, failures=failures)
    note = "There is no spec: no candidate is right in the whole program."
    return Spec(status="none", note=note, failures=failures)


def _once(workers: Pool, function: Callable[..., T], *arguments: object) -> T:
    """`workers.run`, through the cache."""
    key = function.__name__, arguments, tools.describe()
    return remembered(
        function.__annotations__["return"], key, lambda: workers.run(function, *arguments), bool
    )


def write_spec(folder: Path, target: Target) -> None:
    """One spec for a program: the entries of the study in `folder`, and of those below it."""
    files = [folder / RESULTS, *sorted(folder.glob(f"{OTHER_DISPATCHES}/*/{RESULTS}"))]
    specs = [Results.read(f).spec for f in files if f.exists()]
    entries = [spec.entry for spec in specs if spec and spec.entry]
    write_atomically(folder / "spec.mlir", render_spec(entries))
    flags = [spec_flag(folder / "spec.mlir", target)] if entries else []
    write_atomically(folder / "flags.txt", "".join(f"{flag}\n" for flag in flags))

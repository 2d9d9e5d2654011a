"""Bringing the checks of one case up to date with what the compiler now prints."""

from collections.abc import Sequence

from tuner.checks.candidates import OPS_PREFIX
from tuner.checks.derive import derive_checks, output_of
from tuner.kernel.cases import Case
from tuner.kernel.read import read_dispatch
from tuner.kernel.tunable import Tunable, aliased, make_tunable
from tuner.upgrade.repair import directive_of, first_failure, repaired
from tuner.upgrade.run_lines import Run
from tuner.verdict import unsupported
from tuner.workers.pool import Pool


def refreshed(part: str, cases: Sequence[Case], runs: Sequence[Run], workers: Pool) -> str:
    """Checks that pass are kept. Stale ones are mended if hand-written, or else derived anew."""
    outputs = {flags: workers.run(output_of, part, flags) for flags in {run.flags for run in runs}}
    is_ours = any(OPS_PREFIX in run.prefixes for run in runs)
    for run in runs:
        output = outputs[run.flags]
        if workers.run(first_failure, part, output, run.prefixes) is None:
            continue
        if not is_ours and (mended := workers.run(repaired, part, output, run.prefixes)):
            part = mended
        elif len(cases) == 1 and run.prefixes in (("CHECK",), (OPS_PREFIX,)):
            tunable = workers.run(_tunable_of, cases[0])
            checks, _ = derive_checks(tunable, tunable.default, run.flags, workers, ops=is_ours)
            part = _with_checks(part, checks, ["CHECK", *[OPS_PREFIX] * is_ours])
        if number := workers.run(first_failure, part, output, run.prefixes):
            line = " ".join(part.split("\n")[number - 1].split())
            raise unsupported(f"this check fails, and needs a person: {line}")
    return part


def _tunable_of(case: Case) -> Tunable:
    source = case.as_written or case.source
    return make_tunable(aliased(source), read_dispatch(source)[1], case.target)


def _with_checks(part: str, checks: Sequence[str], prefixes: Sequence[str]) -> str:
    """The new checks go where the first old one was."""
    lines, directive = part.split("\n"), directive_of(prefixes)
    old = [number for number, line in enumerate(lines) if directive.match(line)]
    between = [line for line in lines[old[0] : old[-1]] if not directive.match(line)]
    kept = between if any(between) else []
    return "\n".join([*lines[: old[0]], *checks, *kept, *lines[old[-1] + 1 :]])

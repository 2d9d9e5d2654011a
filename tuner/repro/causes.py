"""Telling which failures are the same failure."""

import re
from collections.abc import Iterable

from tuner.study.results import Trial
from tuner.verdict import Verdict

# What the compiler is to blame for. The others are the config's fault, or are undecided.
COMPILER_FAULTS = (
    Verdict.LOWERING_FAILED,
    Verdict.UNMASKED_PADDING,
    Verdict.COMPILE_FAILED,
    Verdict.WRONG_RESULT,
    Verdict.OUT_OF_BOUNDS,
    Verdict.RACE,
    Verdict.CRASHED,
)


def cause_of(verdict: Verdict, reason: str) -> str:
    """A reason without what differs from one candidate to the next.

    >>> cause_of(Verdict.COMPILE_FAILED, "'vector.x' op needs 4 lanes, not 'vector<2x8xf16>'")
    "'vector.x' op needs N lanes, not 'vector<...>'"
    """
    if verdict is Verdict.OK:
        return "right on every input"
    if verdict is Verdict.WRONG_RESULT and "outputs are wrong" in reason:
        return "outputs are NaN" if " is nan," in reason else "outputs are wrong"
    text = re.sub(r"^with [^,]*, |@?thread \d+ of workgroup \d+ | \(with its tensor.*", "", reason)
    text = re.sub(r"\b(vector|tensor|memref)<[^']*>", r"\1<...>", text)
    return re.sub(r"-?\b\d+(\.\d+)?\b", "N", re.sub(r"\[[\d, ]*\]", "[...]", text))


def grouped(trials: Iterable[Trial]) -> dict[tuple[Verdict, str], list[Trial]]:
    groups: dict[tuple[Verdict, str], list[Trial]] = {}
    for trial in trials:
        groups.setdefault((trial.verdict, cause_of(trial.verdict, trial.reason)), []).append(trial)
    return groups

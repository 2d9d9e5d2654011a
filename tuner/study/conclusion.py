"""What a study's results come to, in sentences that the summary and the report share."""

from collections.abc import Iterator

from tuner.study.results import Measurement, Results
from tuner.verdict import Verdict


def warnings_of(results: Results) -> Iterator[str]:
    if results.baseline.verdict is not Verdict.OK:
        verdict = results.baseline.verdict
        opening = "IREE's default is undecided" if verdict.undecided else "IREE'S DEFAULT IS WRONG"
        yield f"{opening} for @{results.kernel}: {verdict}: {results.baseline.reason}"
    for trial in results.measurement.disagreements if results.measurement else ():
        yield (
            f"THE DEVICE AND THE SIMULATOR DISAGREE on trial {trial}: "
            f"{results.trials[trial].reason}. See repro/trial_{trial} in the study."
        )


def conclusion(results: Results) -> Iterator[str]:
    best, baseline, measurement = results.best, results.baseline, results.measurement
    if best is None or best.time_us is None:
        yield "No candidate survived."
        return
    if measurement and measurement.card.kind == "cpu":
        yield "These are CPU times: every trial ran the same CPU code, so the order means nothing."
        return
    if baseline.time_us is None:
        yield f"Trial {best.id} is the best."
    elif best.id == baseline.id or (measurement and not measurement.beats_baseline):
        yield f"Nothing beats IREE's default{'' if measurement else ' by the estimate'}."
    else:
        verb = "is" if measurement else "is estimated to be"
        speedup = baseline.time_us / best.time_us
        yield f"Trial {best.id} {verb} {speedup:.2f}x as fast as IREE's default."
    if measurement:
        yield from _quality(measurement)
        untimed = sum(t.verdict is Verdict.OK and t.time_us is None for t in results.trials)
        if untimed:
            yield f"{untimed} survivors have no time on this card yet; `tuner bundle` packs them."


def _quality(measurement: Measurement) -> Iterator[str]:
    achieved, peak = measurement.achieved_gb_s, measurement.card.peak_gb_s
    if achieved:
        share = f", {achieved / peak:.0%} of the card's {peak:.0f} GB/s" if peak else ""
        yield f"The best moves {achieved:.0f} GB/s{share}."
    if measurement.drift_in_finals is not None:
        yield (
            f"Drift: {measurement.drift_in_finals:+.1%} during the finals, "
            f"{measurement.drift_since_survey:+.1%} since the finalists were first timed."
        )
    correlation = measurement.estimate_correlation
    shown = "undecided (too few trials)" if correlation is None else f"{correlation:.2f}"
    yield f"Rank correlation of estimate and measurement: {shown}."
    yield f"Driver: {measurement.card.driver}."

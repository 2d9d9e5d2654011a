"""From a study's records and timings to its results, on one clock."""

import statistics

from tuner.device.finals import BASELINE
from tuner.device.statistics import Median, drift, rank_correlation
from tuner.device.timings import Clock, Timing
from tuner.study.cost import Cost, calibrated
from tuner.study.folder import RESULTS
from tuner.study.records import Record
from tuner.study.results import Measurement, Results, Samples, Trial, ranked
from tuner.study.study import Measurements, Study
from tuner.verdict import Verdict

# These condemn the binary on every card. A time-out or a dead worker may be the machine's fault.
_FAULTS = (Verdict.WRONG_RESULT, Verdict.OUT_OF_BOUNDS)


def trials_of(study: Study, clock: Clock | None) -> tuple[Trial, ...]:
    """Every trial, with times from `clock`, or with estimates if that is None."""
    measured = _measurements(study, clock)
    failures = device_failures(study, clock)
    return tuple(_trial(record, measured, failures.get(record.id)) for record in study.records)


def results_of(study: Study, clock: Clock | None) -> Results:
    subject, trials, measured = study.subject, trials_of(study, clock), _measurements(study, clock)
    order = ranked(trials)
    return Results(
        workload=subject.workload,
        kernel=subject.kernel,
        skipped=subject.skipped,
        parameters=subject.parameters,
        dynamic=subject.dynamic,
        loops={s.name: tuple(loop.name for loop in s.loops) for s in study.tunable.kernel.sites},
        target=subject.target,
        compiled_for=study.tunable.target.arch,
        toolchain=subject.toolchain,
        ranking="measured" if measured else "estimated",
        timed_by=_timed_by(clock, study.tunable.target.data.card, subject.calibration is not None),
        measurement=_measurement(study, measured, order) if measured else None,
        baseline=trials[BASELINE],
        best=order[0] if order else None,
        trials=trials,
    )


def written_results(study: Study) -> Results | None:
    """Those of the last command that ran to its end."""
    path = study.folder / RESULTS
    return Results.read(path) if path.exists() else None


def device_failures(study: Study, clock: Clock | None) -> dict[int, tuple[Clock, Timing]]:
    """The trials that the simulator passed and a GPU did not."""
    return {
        timing.trial: (measured.clock, timing)
        for name, measured in study.measurements.items()
        for timing in measured.survey.values()
        if measured.clock.card.kind == "gpu" and timing.verdict is not Verdict.OK
        if timing.verdict in _FAULTS or (clock and clock.name == name)
    }


def calibration_of(study: Study, clock: Clock | None) -> Cost | None:
    """The weights that bring the estimate nearest to a GPU's timings, if it has enough."""
    measured = _measurements(study, clock)
    if measured is None or measured.clock.card.kind != "gpu":
        return None
    timed = [(study.records[id_].cost, t.samples_us) for id_, t in measured.survey.items()]
    pairs = [(cost, Median.of(samples).value) for cost, samples in timed if cost and samples]
    return calibrated([cost for cost, _ in pairs], [time for _, time in pairs])


def _measurements(study: Study, clock: Clock | None) -> Measurements | None:
    return study.measurements.get(clock.name, Measurements(clock)) if clock else None


def _timed_by(clock: Clock | None, card: str, is_calibrated: bool) -> str:
    if clock is None:
        weights = " and another study's timings" if is_calibrated else ""
        return f"estimated for {card} from the simulator's counts{weights}, not measured"
    if clock.card.kind == "cpu":
        return "measured on the CPU as a rehearsal, which says nothing about any GPU"
    return f"measured on {clock.name}"


def _trial(
    record: Record, measured: Measurements | None, failure: tuple[Clock, Timing] | None
) -> Trial:
    trial = Trial(
        id=record.id,
        config=record.config,
        verdict=record.verdict,
        reason=record.reason,
        registers=record.registers,
    )
    if failure:
        clock, timing = failure
        reason = f"the simulator passed it, but on {clock.card.name}, {timing.reason}"
        return trial.model_copy(update={"verdict": timing.verdict, "reason": reason})
    if measured is None:
        return trial.model_copy(update={"time_us": record.estimate_us})
    survey, finals = (
        stage[record.id].samples_us if record.id in stage else ()
        for stage in (measured.survey, measured.finals)
    )
    if not survey:
        return trial
    median = Median.of(finals or survey)
    samples = Samples(interval_us=(median.low, median.high), survey_us=survey, finals_us=finals)
    return trial.model_copy(update={"time_us": median.value, "samples": samples})


def _measurement(study: Study, measured: Measurements, order: list[Trial]) -> Measurement:
    samples = {trial.id: trial.samples for trial in order if trial.samples}
    medians = {id_: Median.of(s.finals_us or s.survey_us) for id_, s in samples.items()}
    surveyed = {id_: Median.of(s.survey_us).value for id_, s in samples.items()}
    finals = {id_: s.finals_us for id_, s in samples.items() if s.finals_us}
    best = order[0].id if order else BASELINE
    touched = study.records[best].bytes_touched if order else None
    return Measurement(
        card=measured.clock.card,
        l2=measured.clock.l2,
        ties=tuple(
            i for i in finals or medians if i != best and not medians[best].beats(medians[i])
        ),
        beats_baseline=medians[best].beats(medians[BASELINE]) if BASELINE in medians else None,
        achieved_gb_s=touched / medians[best].value / 1e3 if touched else None,
        drift_in_finals=drift(list(finals.values())) if finals else None,
        drift_since_survey=(
            statistics.median(medians[i].value / surveyed[i] for i in finals) - 1
            if finals
            else None
        ),
        estimate_correlation=rank_correlation(
            [study.records[i].estimate_us or 0 for i in surveyed], list(surveyed.values())
        ),
        calibration=calibration_of(study, measured.clock),
        disagreements=tuple(sorted(device_failures(study, measured.clock))),
    )

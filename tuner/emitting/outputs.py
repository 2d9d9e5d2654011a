"""Writing a study's results, spec and test into its folder."""

from tuner.device.timings import Clock
from tuner.emitting.lit_file import case_of, lit_file_name, lit_test, write_lit_config
from tuner.emitting.spec import choose_spec, write_spec
from tuner.errors import TunerError
from tuner.files import write_atomically
from tuner.progress import Progress
from tuner.repro.disagreement import write_disagreement
from tuner.repro.of_study import write_reproducers
from tuner.study.folder import DATABASE, OTHER_DISPATCHES
from tuner.study.ranking import device_failures, results_of
from tuner.study.results import Results, Trial
from tuner.study.study import Study
from tuner.verdict import Rejection
from tuner.workers.pool import Pool


def write_outputs(
    study: Study, clock: Clock | None, workers: Pool, progress: Progress, *, shrink: bool = False
) -> Results:
    results = results_of(study, clock)
    # CPU times must not choose a config for a GPU.
    for_spec = results_of(study, None) if clock and clock.card.kind == "cpu" else results
    results = results.model_copy(update={"spec": choose_spec(study, for_spec, workers, progress)})
    write_atomically(study.folder / "results.json", results.model_dump_json(indent=1) + "\n")
    write_spec(study.folder, study.tunable.target)
    above = study.folder.absolute().parent
    if above.name == OTHER_DISPATCHES and (above.parent / DATABASE).exists():
        write_spec(above.parent, study.tunable.target)
    for on, timing in device_failures(study, clock).values():
        write_disagreement(study, on, timing, workers)
    if shrink:
        write_reproducers(study, results, workers, progress, fully=False)
    test = study.folder / "lit" / lit_file_name(study.tunable)
    if results.best is None:
        test.unlink(missing_ok=True)  # A device may have refuted an earlier winner.
        return results
    progress.begin("Proving the test", 1)
    try:
        case = case_of(
            study.tunable, results.best.config, purpose_of(results, results.best), workers
        )
    except Rejection as failure:
        raise TunerError(f"cannot write the winner's test: {failure.reason}") from None
    write_atomically(test, lit_test(study.tunable, [case]))
    write_lit_config(test.parent)
    progress.note(f"The winner's test {case.score}.")
    return results


def purpose_of(results: Results, trial: Trial) -> str:
    if trial == results.best:
        return f"The best of {len(results.trials)} configs, by times {results.timed_by}."
    return f"Trial {trial.id} of {len(results.trials)}. Executed on the CPU, it is {trial.reason}."

"""Writing a study's results, spec and test into its folder."""

from tuner.device.timings import Clock
from tuner.emit.lit_file import lit_file_name, lit_test, write_lit_config
from tuner.emit.reproducer import write_reproducer
from tuner.emit.spec import choose_spec, write_spec
from tuner.errors import TunerError
from tuner.files import write_atomically
from tuner.progress import Progress
from tuner.study.folder import DATABASE, OTHER_DISPATCHES
from tuner.study.ranking import device_failures, results_of
from tuner.study.results import Results
from tuner.study.study import Study
from tuner.verdict import Rejection
from tuner.workers.pool import Pool


def write_outputs(study: Study, clock: Clock | None, workers: Pool, progress: Progress) -> Results:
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
        write_reproducer(study, on, timing, workers)
    test = study.folder / "lit" / lit_file_name(study.tunable)
    if results.best is None:
        test.unlink(missing_ok=True)  # A device may have refuted an earlier winner.
        return results
    purpose = f"The best of {len(results.trials)} configs, by times {results.timed_by}."
    try:
        write_atomically(test, workers.run(lit_test, study.tunable, results.best.config, purpose))
    except Rejection as failure:
        raise TunerError(f"cannot write the winner's test: {failure.reason}") from None
    write_lit_config(test.parent)
    return results

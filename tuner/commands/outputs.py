"""Writing all that a study hands to its user: results, spec, test, bug reports and the report."""

from concurrent.futures import ThreadPoolExecutor

from tuner.device.timings import Clock
from tuner.emitting.lit_file import write_winners_test
from tuner.emitting.spec import choose_spec, write_spec
from tuner.files import write_atomically
from tuner.progress import Progress
from tuner.repro.disagreement import write_disagreement
from tuner.repro.of_study import write_reproducers
from tuner.study.folder import RESULTS, root_of
from tuner.study.ranking import device_failures, results_of
from tuner.study.results import Results
from tuner.study.study import Study
from tuner.workers.pool import Pool


def write_outputs(
    study: Study, clock: Clock | None, workers: Pool, progress: Progress, *, shrink: bool = False
) -> Results:
    study.require_toolchain()
    results = results_of(study, clock)
    # CPU times must not choose a config for a GPU.
    for_spec = results_of(study, None) if clock and clock.card.kind == "cpu" else results
    progress.begin("Proving the spec and the test", 1)
    threads = ThreadPoolExecutor(2)
    try:
        spec = threads.submit(choose_spec, study, for_spec, workers)
        score = threads.submit(write_winners_test, study, results, workers)
        from tuner.reporting.page import (
            write_report,  # Matplotlib loads while the workers are busy.
        )

        if shrink:
            write_reproducers(study, results, workers, progress, fully=False)
        results = results.model_copy(update={"spec": spec.result()})
        write_atomically(study.folder / RESULTS, results.model_dump_json(indent=1) + "\n")
        for folder in {study.folder, root_of(study.folder)}:
            write_spec(folder, study.tunable.target)
        for on, timing in device_failures(study, clock).values():
            write_disagreement(study, on, timing, workers)
        write_report(study, results)
        if score.result():
            progress.note(f"The winner's test {score.result()}.")
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    return results

"""Turning a study's trials into a bundle."""

from collections.abc import Sequence

from tuner.device.bundle import Bundle, Entry, Group
from tuner.errors import TunerError
from tuner.gates.simulation import probe_for
from tuner.progress import Progress
from tuner.study.study import Study
from tuner.timing.launcher import cpu_module, with_module
from tuner.verdict import Rejection
from tuner.workers.pool import Pool


def pack(study: Study, trials: Sequence[int], workers: Pool, progress: Progress) -> Bundle:
    kernel, target, extent = study.tunable.kernel, study.tunable.target, study.subject.dynamic

    def entry(trial: int) -> Entry:
        record = study.records[trial]
        executable = workers.run(with_module, study.executable(trial), kernel, target, extent)
        return Entry(trial, f"trial {trial}", executable, record.verdict, record.estimate_us)

    progress.begin("Packing kernels", len(trials))
    entries = []
    try:
        probe = workers.run(probe_for, kernel, extent)
        for packed in workers.each(entry, trials):
            entries.append(packed)
            progress.advance()
    except Rejection as failure:
        raise TunerError(f"cannot pack {study.folder}: {failure.reason}") from None
    try:
        stand_in = workers.run(cpu_module, kernel, extent)
    except (Rejection, TunerError) as failure:
        progress.note(f"This bundle cannot be rehearsed on a CPU: {failure}")
        stand_in = b""
    return Bundle(
        study=study.id,
        toolchain=study.subject.toolchain,
        target=target.name,
        driver=target.backend.driver,
        groups=(Group(probe, tuple(entries)),),
        cpu_module=stand_in,
    )

"""`tuner search`."""

import contextlib
import math
import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from tuner.commands.options import DEFAULT_DYNAMIC, DEFAULT_TRIALS, TimerChoice, positive
from tuner.device.bench import Bench, Devices, local_devices
from tuner.device.timer import Cache
from tuner.emit.outputs import write_outputs
from tuner.errors import TunerError, one_of
from tuner.gates.simulation import probe_for
from tuner.progress import Progress
from tuner.searching.evaluator import Evaluator
from tuner.searching.loop import SearchLoop
from tuner.searching.timing import time_finalists, time_untimed
from tuner.space.attention import AttentionSpace
from tuner.study.records import Subject
from tuner.study.results import Results
from tuner.study.study import open_study
from tuner.toolchain import tools
from tuner.toolchain.target import Target, load_target
from tuner.verdict import Rejection
from tuner.workers.pool import Pool, local_pool
from tuner.workload.instantiate import LARGEST_DYNAMIC_EXTENT, instantiate
from tuner.workload.workload import DEFAULT_WORKLOAD, Parameter, load_workload


def search(
    workload: str | Path = DEFAULT_WORKLOAD,
    *,
    target: str,
    settings: Mapping[str, Parameter] | None = None,
    dynamic: int | None = None,
    trials: int = DEFAULT_TRIALS,
    time_limit: float | None = None,
    seed: int = 0,
    jobs: int | None = None,
    timer: TimerChoice = "auto",
    l2: Cache = "cold",
    scheduler: str | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> Results:
    """Find the fastest correct config, and write the study, its results and a lit test to `out`.

    `trials` is the size that the study should reach, IREE's default included, so calling this
    again with the same `out` resumes or extends it. `scheduler` is a Dask cluster's address.
    Raises `TunerError` for bad input.
    """
    positive(trials=trials, time_limit=time_limit, jobs=jobs, dynamic=dynamic)
    one_of("timer", timer, TimerChoice)
    one_of("L2 state", l2, Cache)
    deadline = time.monotonic() + (time_limit or math.inf)
    progress = progress or Progress()
    gpu, loaded = load_target(target), load_workload(workload, settings)
    extent = dynamic or loaded.dynamic or DEFAULT_DYNAMIC
    if extent > LARGEST_DYNAMIC_EXTENT:
        raise TunerError(f"dynamic must be at most {LARGEST_DYNAMIC_EXTENT}, not {extent}")
    if gpu.arch != gpu.name:
        progress.note(
            f"IREE has no {gpu.name}, so this compiles for {gpu.arch}, whose PTX the driver runs "
            f"there, with the limits of the {gpu.data.card}."
        )

    with contextlib.ExitStack() as stack:
        workers = stack.enter_context(contextlib.closing(local_pool(jobs)))
        compilers: Pool = workers
        find_devices = partial(local_devices, progress=progress)
        if scheduler:
            from tuner.searching.cluster import connect  # Only this needs Dask.

            cluster = stack.enter_context(connect(scheduler, progress))
            compilers = stack.enter_context(contextlib.closing(cluster.compilers()))
            find_devices = partial(cluster.devices)
        devices = _devices(timer, gpu, find_devices, progress)
        if devices:
            stack.callback(devices.pool.close)
        try:
            tunable = workers.run(instantiate, loaded, gpu)
            probe = workers.run(probe_for, tunable.kernel, extent)
        except Rejection as failure:
            raise TunerError(f"cannot tune {loaded.name}: {failure.reason}") from None
        space = AttentionSpace(tunable, loaded.space)
        subject = Subject(
            workload=loaded.name,
            parameters=loaded.parameters,
            target=gpu.name,
            toolchain=tools.describe(),
            dynamic=extent,
            source=tunable.kernel.source,
            body=tunable.body,
            loop_names=tuple(loop.name for loop in tunable.kernel.root.loops),
        )
        folder = Path(out or default_folder(loaded.name, gpu.name, settings, dynamic))
        study = stack.enter_context(open_study(folder, subject))

        bench = Bench(devices, probe, l2, progress) if devices else None
        clock = bench.clock if bench else study.latest_gpu_clock() if timer == "auto" else None
        if clock and not bench:
            progress.note(
                f"Ranking by the study's timings on {clock.name}; new trials have none yet."
            )
        evaluator = Evaluator(tunable, extent, compilers, bench)
        time_untimed(study, evaluator, progress)
        loop = SearchLoop(study, space, evaluator, guide=clock, seed=seed, progress=progress)
        loop.run(trials, deadline)
        time_finalists(study, evaluator)
        return write_outputs(study, clock, workers)


def default_folder(
    workload: str, target: str, settings: Mapping[str, Parameter] | None, dynamic: int | None
) -> Path:
    """A folder for each subject, so that the same command resumes and another starts afresh."""
    changed = dict(settings or {}) | ({"dynamic": dynamic} if dynamic else {})
    name = "-".join([workload, target, *(f"{key}={changed[key]}" for key in sorted(changed))])
    return Path("tuner-out", re.sub(r"[^\w.=-]", "_", name))


def _devices(
    timer: TimerChoice, target: Target, find: Callable[[str], Devices], progress: Progress
) -> Devices | None:
    if timer == "estimate":
        return None
    try:
        return find("cpu" if timer == "cpu" else target.backend.driver)
    except TunerError as error:
        if timer != "auto":
            raise TunerError(f"no GPU to time {target.name} on: {error}") from None
        progress.note(f"No GPU for {target.name} ({error}), so new trials get an estimate.")
        return None

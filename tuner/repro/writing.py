"""A shrunk failure as a folder that can be attached to a bug report."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tuner.files import write_atomically
from tuner.kernel.describe import describe
from tuner.kernel.neighbours import spelling
from tuner.repro.shrink import Shrunk
from tuner.resources import render
from tuner.toolchain import tools
from tuner.verdict import Verdict

REPORT = "README.md"
_VALUES_SHOWN = 4


def write_reproducer(folder: Path, shrunk: Shrunk, extent: int, trials: Sequence[int] = ()) -> None:
    """The report is written last, so a folder that has one is complete."""
    tunable, outcome = shrunk.tunable, shrunk.outcome
    write_atomically(folder / "failing.mlir", tunable.render(shrunk.config))
    if shrunk.passing:
        write_atomically(folder / "passing.mlir", tunable.render(shrunk.passing))

    worst = []
    if outcome.values:
        for name, content in zip(("expected", "actual"), outcome.values, strict=True):
            write_atomically(folder / f"{name}.npy", content)
        expected, actual = (np.load(io.BytesIO(content)) for content in outcome.values)
        with np.errstate(invalid="ignore"):
            error = np.nan_to_num(np.abs(expected - actual), nan=np.inf)
        for flat in np.argsort(-error, axis=None, kind="stable")[:_VALUES_SHOWN]:
            at = np.unravel_index(flat, expected.shape)
            worst.append(([int(i) for i in at], f"{expected[at]:.5g}", f"{actual[at]:.5g}"))

    target = tunable.target
    command = f"tuner check failing.mlir --target {target.name} --dynamic {extent}"
    in_pipeline = outcome.verdict in (
        Verdict.LOWERING_FAILED,
        Verdict.COMPILE_FAILED,
        Verdict.CRASHED,
    )
    if in_pipeline and re.match("vector distribution|lowering to LLVM", outcome.reason):
        flags = f"--iree-gpu-test-target={target.arch} --{target.backend.pipeline}"
        command = f"iree-opt {flags} failing.mlir"
    write_atomically(folder / "command.txt", f"{command}\n")
    report = render(
        "reports/failure.md.j2",
        shrunk=shrunk,
        toolchain=tools.describe(),
        command=command,
        trials=trials,
        worst=worst,
        layout=describe(tunable.kernel, shrunk.config),
        remedy=[
            (c.key, site, spelling(getattr(shrunk.config.ops[site], c.key)), spelling(value))
            for c in shrunk.remedy
            for site, value in c.values.items()
        ],
    )
    write_atomically(folder / REPORT, report)

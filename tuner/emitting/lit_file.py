"""Configs as a FileCheck test in the style of IREE's own."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.checks.candidates import OPS_PREFIX
from tuner.checks.choice import Score
from tuner.checks.derive import derive_checks, pipeline_flags
from tuner.files import write_atomically
from tuner.gates.padding import padded_loops
from tuner.kernel.config import Config
from tuner.kernel.describe import describe
from tuner.kernel.kernel import Kernel
from tuner.kernel.tunable import Tunable
from tuner.resources import render
from tuner.study.results import Trial
from tuner.workers.pool import Pool

_COMMENT_WIDTH = 97


@dataclass(frozen=True)
class TestCase:
    __test__ = False  # Not one of pytest's.

    comment: list[str]
    source: str
    checks: list[str]
    score: Score


def case_of(tunable: Tunable, config: Config, purpose: str, workers: Pool) -> TestCase:
    """`purpose` opens the case's comment."""
    checks, score = derive_checks(tunable, config, pipeline_flags(tunable.target), workers)
    comment = comment_lines([purpose, *describe(tunable.kernel, config)])
    return TestCase(comment, tunable.render(config), checks, score)


def comment_lines(sentences: Sequence[str]) -> list[str]:
    # A word in capitals before a colon could be a directive of lit or FileCheck.
    tamed = (
        re.sub(r"\b(RUN|CHECK[\w-]*|XFAIL|REQUIRES|UNSUPPORTED):", r"\1 :", s) for s in sentences
    )
    return [line for text in tamed for line in textwrap.wrap(text, _COMMENT_WIDTH)]


def lit_test(tunable: Tunable, cases: Sequence[TestCase]) -> str:
    return render(
        "tests/pipeline_test.mlir.j2", target=tunable.target, ops_prefix=OPS_PREFIX, cases=cases
    )


def behaviour(kernel: Kernel, config: Config) -> str:
    """What sets a config apart from others in a test, as part of a name."""
    return "_".join(
        [
            *["mma"] * config.uses_matrix_instructions,
            "padded" if padded_loops(kernel, config) else "unpadded",
            "one_subgroup" if config.threads == config.subgroup_size else "several_subgroups",
        ]
    )


def one_of_each_behaviour(kernel: Kernel, ranked: Sequence[Trial]) -> dict[str, Trial]:
    best: dict[str, Trial] = {}
    for trial in ranked:
        best.setdefault(behaviour(kernel, trial.config), trial)
    return best


def renamed(tunable: Tunable, suffix: str) -> Tunable:
    """The cases of one file need names of their own, for CHECK-LABEL."""
    old = tunable.kernel.name
    body = tunable.body.replace(f"@{old}(", f"@{old}_{suffix}(")
    return replace(tunable, kernel=replace(tunable.kernel, name=f"{old}_{suffix}"), body=body)


def file_stem(tunable: Tunable, *suffixes: str) -> str:
    return re.sub(r"\W", "_", "_".join([tunable.kernel.name, *suffixes, tunable.target.name]))


def lit_file_name(tunable: Tunable, *suffixes: str) -> str:
    return f"pipeline_vector_distribute_{file_stem(tunable, *suffixes)}.mlir"


def write_lit_config(folder: Path) -> None:
    write_atomically(folder / "lit.cfg.py", render("tests/lit.cfg.py.j2"))

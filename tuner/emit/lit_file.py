"""A config as a FileCheck test in the style of IREE's own."""

import re
import textwrap
from pathlib import Path

from tuner.emit.checks import check_lines
from tuner.files import write_atomically
from tuner.gates.lowering import lower
from tuner.kernel.config import Config
from tuner.kernel.describe import describe
from tuner.kernel.tunable import Tunable
from tuner.resources import render

_COMMENT_WIDTH = 97


def lit_test(tunable: Tunable, config: Config, purpose: str) -> str:
    """Lowers the kernel, so it belongs in a worker. `purpose` opens the test's comment."""
    case, kernel = tunable.render(config), tunable.kernel
    sentences = [purpose, *describe(kernel, config)]
    return render(
        "tests/pipeline_test.mlir.j2",
        target=tunable.target,
        comment=[line for text in sentences for line in textwrap.wrap(text, _COMMENT_WIDTH)],
        case=case,
        checks=check_lines(lower(case, tunable.target).distributed, kernel.name),
    )


def lit_file_name(tunable: Tunable) -> str:
    name = re.sub(r"\W", "_", tunable.kernel.name)
    return f"pipeline_vector_distribute_{name}_{tunable.target.name}.mlir"


def write_lit_config(folder: Path) -> None:
    write_atomically(folder / "lit.cfg.py", render("tests/lit.cfg.py.j2"))

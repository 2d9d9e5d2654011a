"""Running FileCheck: PyPI's in this process, which is quick enough for every mutant, or LLVM's."""

import contextlib
import io
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from filecheck.error import CheckError
from filecheck.matcher import Matcher
from filecheck.options import Options


def failing_line(checks: str, output: str, prefixes: Sequence[str] = ("CHECK",)) -> int | None:
    """The number of the first line of `checks` that `output` fails, from 1, or None."""
    with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
        check_file, input_file = Path(folder, "checks"), Path(folder, "input")
        check_file.write_text(checks, encoding="utf-8")
        input_file.write_text(output, encoding="utf-8")
        options = Options(str(check_file), str(input_file), list(prefixes))
        try:
            with contextlib.redirect_stderr(io.StringIO()) as log:
                status = Matcher.from_opts(options).run()
        except CheckError as error:  # It raises this while explaining a use of an unset name.
            return error.op.source_line
    return _line(status, log.getvalue())


@cache
def llvm_filecheck() -> str | None:
    """`FileCheck` on PATH, or else the newest `FileCheck-N`, as Debian names it, or None."""
    versions = {
        int(version)
        for folder in os.get_exec_path()
        for file in Path(folder).glob("FileCheck-*")
        if (version := file.name.removeprefix("FileCheck-")).isdecimal()
    }
    names = ["FileCheck", *(f"FileCheck-{version}" for version in sorted(versions, reverse=True))]
    return next(filter(None, map(shutil.which, names)), None)


def llvm_failing_line(checks: str, output: str, prefixes: Sequence[str]) -> int | None:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix="checks") as file:
        file.write(checks)
        file.flush()
        flags = [
            "--enable-var-scope",
            "--dump-input=never",
            f"--check-prefixes={','.join(prefixes)}",
        ]
        command = [str(llvm_filecheck()), file.name, *flags]
        process = subprocess.run(command, input=output, capture_output=True, encoding="utf-8")
    return _line(process.returncode, process.stderr)


def _line(status: int, log: str) -> int | None:
    place = re.search(r"checks:(\d+)", log)
    return None if status == 0 else int(place[1]) if place else 1

"""What a test's RUN lines do, as far as they are `iree-opt ... | FileCheck ...`."""

import re
import shlex
from dataclasses import dataclass
from pathlib import PurePath

from tuner.errors import TunerError


@dataclass(frozen=True)
class Run:
    flags: tuple[str, ...]  # Of iree-opt.
    prefixes: tuple[str, ...]


def read_runs(text: str, origin: str) -> list[Run]:
    """
    >>> read_runs("// RUN: iree-opt --cse \\\\\\n// RUN: %s | FileCheck %s -check-prefixes=A,B", "")
    [Run(flags=('--cse',), prefixes=('A', 'B'))]
    """
    commands = "\n".join(re.findall(r"//\s*RUN:(.*?)\s*$", text, re.MULTILINE)).replace("\\\n", " ")
    if not commands:
        raise TunerError(f"{origin} has no RUN line, so it is not a lit test")
    return [_run(command, origin) for command in commands.splitlines()]


def _run(command: str, origin: str) -> Run:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise TunerError(f"{origin}: cannot read a RUN line: {error}") from None
    pipe = words.index("|") if words.count("|") == 1 else 0
    tools = [PurePath(word).name for word in (*words[:1], *words[pipe + 1 : pipe + 2])]
    if not pipe or tools[0] != "iree-opt" or not tools[-1].lower().startswith("filecheck"):
        raise TunerError(f"{origin}: this RUN line is not iree-opt | FileCheck: {' '.join(words)}")
    named = re.findall(r"-check-prefix(?:es)?[= ](\S+)", " ".join(words[pipe:]))
    flags = [word for word in words[1:pipe] if word != "%s"]
    return Run(tuple(flags), tuple(",".join(named or ["CHECK"]).split(",")))

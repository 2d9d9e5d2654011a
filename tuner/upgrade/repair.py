"""Mending hand-written checks in place, where only their numbers have gone stale."""

import re
from collections.abc import Iterator, Sequence

from tuner.checks.filecheck import failing_line, llvm_failing_line, llvm_filecheck

_MOST_REPAIRS = 40
_MOST_OPTIONS = 12
# Splits a pattern into text, FileCheck's own syntax, and numbers or shapes.
_PIECE = re.compile(r"(\{\{.*?\}\}+|\[\[.*?\]\]+|(?<![\w#%])\d+(?:x\d+)*(?=x|\b))")


def directive_of(prefixes: Sequence[str]) -> re.Pattern[str]:
    names = "|".join(map(re.escape, prefixes))
    return re.compile(
        rf"(\s*//+\s*(?:{names})(?:-(?:NEXT|SAME|NOT|DAG|LABEL|EMPTY|COUNT-\d+))?:)(.*)"
    )


def first_failure(text: str, output: str, prefixes: Sequence[str]) -> int | None:
    """Hand-written tests use features that only LLVM's FileCheck has, so that one is preferred."""
    used = [p for p in prefixes if any(map(directive_of([p]).match, text.splitlines()))]
    if not used:
        return None
    return (llvm_failing_line if llvm_filecheck() else failing_line)(text, output, used)


def repaired(text: str, output: str, prefixes: Sequence[str]) -> str | None:
    """`text` with checks that pass, or None. Names, comments and layout stay as they are."""
    lines = text.split("\n")
    for _ in range(_MOST_REPAIRS):
        number = first_failure("\n".join(lines), output, prefixes)
        if number is None:
            return "\n".join(lines)
        for option in _options(lines[number - 1], output, prefixes):
            trial = [*lines[: number - 1], option, *lines[number:]]
            later = first_failure("\n".join(trial), output, prefixes)
            if later is None or later > number:
                lines = trial
                break
        else:
            return None
    return None


def _options(line: str, output: str, prefixes: Sequence[str]) -> Iterator[str]:
    directive = directive_of(prefixes).match(line)
    if directive is None or re.search("-NOT:|-LABEL:", directive[1]):
        return
    pieces = _PIECE.split(directive[2])
    numbers = [at for at in range(1, len(pieces), 2) if pieces[at][0].isdigit()]
    pattern = "".join(
        r"(\d+(?:x\d+)*)" if at in numbers else ".*?" if at % 2 else _loosely(piece)
        for at, piece in enumerate(pieces)
    ).removeprefix(r"\s*")
    found = [match.groups() for match in re.finditer(pattern, output)]
    for values in list(dict.fromkeys(found))[:_MOST_OPTIONS]:
        new = dict(zip(numbers, values, strict=True))
        body = "".join(new.get(at, piece) for at, piece in enumerate(pieces))
        yield re.sub(r"COUNT-\d+", f"COUNT-{found.count(values)}", directive[1]) + body


def _loosely(text: str) -> str:
    return r"\s*".join(map(re.escape, re.split(r"\s+", text)))

"""Deriving a few CHECK lines from distributed IR.

FileCheck matches text, so this works on the printed lines and not through the bindings.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_MOST_OF_A_KIND = 3
_NEGATIVE_INFINITY = r"dense<(?:0xFF800000|0xFC00|0xFF80)>"


@dataclass(frozen=True)
class _Check:
    line: int  # FileCheck needs them in the order of the output.
    pattern: str
    defines: bool = False  # A constant, whose order among the others is incidental.


def check_lines(distributed: str, function: str) -> list[str]:
    lines = distributed.splitlines()
    checks = sorted({*_loop(lines), *_padding(lines), *_work(lines)}, key=lambda check: check.line)
    directives = [
        ("CHECK-LABEL", f"func.func @{function}"),
        *(("CHECK-DAG" if check.defines else "CHECK", f"  {check.pattern}") for check in checks),
        ("CHECK", next(line for line in lines if "dispatch_config" in line).strip(" {")),
    ]
    return [f"// {directive:>11}: {pattern}" for directive, pattern in directives]


def _matches(lines: list[str], pattern: str) -> Iterator[tuple[int, re.Match[str]]]:
    for number, line in enumerate(lines):
        if match := re.search(pattern, line):
            yield number, match


def _loop(lines: list[str]) -> Iterator[_Check]:
    for number, loop in _matches(lines, r"scf\.for .* step (%\w+)"):
        for defined, constant in _matches(lines, rf"{loop[1]} = (arith\.constant \d+ : index)"):
            yield _Check(defined, f"%[[STEP:.+]] = {constant[1]}", defines=True)
            yield _Check(number, "scf.for {{.*}} step %[[STEP]]")
            return


def _padding(lines: list[str]) -> Iterator[_Check]:
    """The select that hides padded scores."""
    for defined, constant in _matches(
        lines, rf"(%\w+) = (arith\.constant {_NEGATIVE_INFINITY} .*)"
    ):
        for number, _ in _matches(lines, rf"arith\.select %\w+, %\w+, {constant[1]} "):
            yield _Check(defined, f"%[[HIDDEN:.+]] = {constant[2]}", defines=True)
            yield _Check(number, "arith.select {{.*}}, %[[HIDDEN]]")
            return


def _work(lines: list[str]) -> Iterator[_Check]:
    """The first few distinct forms of each op that shows the distribution."""
    for pattern in (
        r"(vector\.transfer_read) .*, (vector<\S*f\d+>)$",
        r"(vector\.contract) .* : (vector<.*)$",
        r"(nvgpu\.mma\.sync)\(",
        r"(amdgpu\.(?:mfma|wmma) \d+x\d+x\d+)",
        r"(gpu\.subgroup_reduce \w+) %[\w#]+ (.*:) ",
        r"(memref\.alloc)\(\) : (memref<.*workgroup>>)",
        r"(gpu\.barrier)",
    ):
        forms: dict[str, int] = {}
        for number, match in _matches(lines, pattern):
            forms.setdefault(
                " {{.*}} ".join(match.groups()).replace("alloc {{.*}}", "alloc() :"), number
            )
        for form, number in list(forms.items())[:_MOST_OF_A_KIND]:
            yield _Check(number, form.removesuffix(" :") if "cluster" in form else form)

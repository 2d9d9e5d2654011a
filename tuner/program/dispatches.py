"""Compiling a program as far as its configured dispatches."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.errors import TunerError
from tuner.files import read_bytes, read_text
from tuner.kernel.kernel import Supplied
from tuner.kernel.read import pipeline_of
from tuner.program.arguments import Argument
from tuner.program.host import supplied_to
from tuner.toolchain import mlir, tools
from tuner.toolchain.target import Target

_BYTECODE_MAGIC = b"ML\xefR"


@dataclass(frozen=True)
class Program:
    origin: str  # The name that errors give.
    content: bytes  # MLIR as text or bytecode.

    @classmethod
    def read(cls, path: Path) -> "Program":
        content = read_bytes(path)
        if content.startswith(_BYTECODE_MAGIC):
            return cls(str(path), content)
        text = read_text(path)
        mlir.check_ranks(text, str(path))
        return cls(str(path), tools.in_installed_syntax(text).encode())

    @property
    def is_bytecode(self) -> bool:
        return self.content.startswith(_BYTECODE_MAGIC)

    @property
    def is_pipeline_test(self) -> bool:
        """Whether it holds dispatches that are already formed."""
        return not self.is_bytecode and b"hal.interface.binding.subspan" in self.content


@dataclass(frozen=True)
class Dispatch:
    name: str
    pipeline: str | None
    source: str  # The function, with the config that it was given.
    supplied: Supplied
    unused_arguments: tuple[int, ...]  # Given by the user, but not read by this dispatch directly.


def compile_program(program: Program, target: Target, *flags: str) -> bytes:
    """The program's own faults raise `TunerError`."""
    try:
        return tools.run("iree-compile", program.content, *target.compile_flags, *flags)
    except tools.ToolFailure as failure:
        raise TunerError(f"{program.origin}{failure.line}: {failure}") from None


def dispatches_of(
    program: Program,
    target: Target,
    extent: int,
    arguments: Sequence[Argument] = (),
    flags: Sequence[str] = (),
) -> list[Dispatch]:
    """Runs the compiler, so it belongs in a worker."""
    configured = compile_program(program, target, "--compile-to=executable-configurations", *flags)
    module = mlir.parse(configured.decode())
    dispatches = []
    for variant in mlir.find(module.operation, "hal.executable.variant"):
        for function in mlir.find(variant, "func.func"):
            if len(function.regions[0].blocks):
                name = mlir.symbol(function)
                function.attributes["hal.executable.target"] = mlir.parse_attribute(
                    target.test_attribute
                )
                supplied, unused = supplied_to(module, name, extent, arguments)
                source = mlir.text_of(function)
                dispatches.append(Dispatch(name, pipeline_of(function), source, supplied, unused))
    return dispatches

"""A kernel whose config can be swapped, and IREE's own choice for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.errors import TunerError
from tuner.kernel.config import Config
from tuner.kernel.kernel import Kernel
from tuner.kernel.read import dispatch_function, read_dispatch
from tuner.resources import render
from tuner.toolchain import mlir, tools
from tuner.toolchain.target import Target
from tuner.verdict import Rejection


@dataclass(frozen=True)
class Tunable:
    """`body` is the function, with each config left as an alias that `render` defines."""

    kernel: Kernel
    body: str
    default: Config
    target: Target

    def render(self, config: Config) -> str:
        """The one text that is lowered, simulated, timed and written to the test."""
        return render("tests/case.mlir.j2", config=config, target=self.target, body=self.body)


def make_tunable(source: str, body: str, target: Target, loop_names: Sequence[str]) -> Tunable:
    """`source` is the function with no config at all, and `body` the same with aliases."""
    try:
        kernel, default = read_dispatch(with_default_config(source, target), loop_names)
    except (Rejection, tools.ToolFailure) as error:
        cause = error.reason if isinstance(error, Rejection) else error
        raise TunerError(f"IREE has no VectorDistribute config for this kernel: {cause}") from None
    return Tunable(replace(kernel, source=source), body, default, target)


def with_default_config(source: str, target: Target) -> str:
    """`source` as IREE configures it when nobody tunes it."""
    select = "--pass-pipeline=builtin.module(iree-llvmgpu-select-lowering-strategy)"
    return tools.run("iree-opt", with_target(source, target), select).decode()


def with_target(source: str, target: Target) -> str:
    module = mlir.parse(source)
    attribute = mlir.parse_attribute(target.attribute)
    dispatch_function(module).attributes["hal.executable.target"] = attribute
    return str(module)

"""A kernel whose config can be swapped, and IREE's own choice for it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.kernel.config import VECTOR_DISTRIBUTE, Config, OpConfig
from tuner.kernel.kernel import Kernel, Supplied
from tuner.kernel.read import (
    configured_ops,
    decomposition_options,
    dispatch_function,
    read_dispatch,
)
from tuner.resources import render
from tuner.toolchain import mlir, tools
from tuner.toolchain.target import Target

_SITE_ALIAS = re.compile(r"lowering_config = #(\w+)_config\b")


@dataclass(frozen=True)
class Tunable:
    """`body` is the function, with each config left as an alias that `render` defines."""

    kernel: Kernel
    body: str
    default: Config
    target: Target

    def render(self, config: Config) -> str:
        """The one text that is lowered, simulated, timed and written to the test."""
        return _render(self.body, config, self.target)

    def parts(self, config: Config) -> tuple[str, str]:
        """The aliases and the function, with no target: an executable around it will have one."""
        source = self.render(config).replace("hal.executable.target = #target, ", "")
        aliases, keyword, rest = re.sub(r"#target = .*\n", "", source).partition("func.func")
        return aliases.strip(), keyword + rest.rstrip()


def _render(body: str, config: Config, target: Target) -> str:
    for site in set(_SITE_ALIAS.findall(body)) - config.ops.keys():
        body = body.replace(f" attrs = {{lowering_config = #{site}_config}}", "")
    case = render("tests/case.mlir.j2", config=config, target=target, body=body)
    return tools.in_installed_syntax(case)


def make_tunable(
    body: str,
    default: Config,
    target: Target,
    loop_names: Sequence[str] = (),
    supplied: Supplied = Supplied(),
) -> Tunable:
    # Where IREE's default is another pipeline, it configures fewer ops than a candidate does.
    every_site = dict.fromkeys(_SITE_ALIAS.findall(body), OpConfig())
    is_ours = default.pipeline == VECTOR_DISTRIBUTE
    pattern = default if is_ours else default.model_copy(update={"ops": every_site})
    kernel, _ = read_dispatch(_render(body, pattern, target), loop_names, any_pipeline=True)
    return Tunable(replace(kernel, supplied=supplied), body, default, target)


def aliased(source: str) -> str:
    """The body of a `Tunable`, from a function that has its config in place."""
    module = mlir.parse(source)
    function = dispatch_function(module)
    slots = [
        (function, "hal.executable.target", "target"),
        (function, "translation_info", "translation"),
    ]
    for site, op in configured_ops(function).items():
        slots.append((op, "lowering_config", f"{site}_config"))
        slots += [(op, "decomposition_config", "decomposition")] * (site == "attention")
    for op, attribute, alias in slots:
        op.attributes[attribute] = mlir.parse_attribute(f"{{tuner.{alias}}}")
    text = mlir.text_of(function)
    for _, _, alias in slots:
        text = text.replace(f"{{tuner.{alias}}}", f"#{alias}")
    layout = str(mlir.find(function, "hal.interface.binding.subspan")[0].attributes["layout"])
    text = text.replace(f"layout({layout.removeprefix('#hal.pipeline.layout')})", "layout(#layout)")
    return f"#layout = {layout}\n\n{text}\n"


def unconfigured(source: str) -> str:
    """The function with no config and no target."""
    module = mlir.parse(source)
    function = dispatch_function(module)
    for op in (function, *mlir.walk(function)):
        for name in {"hal.executable.target", "translation_info", "lowering_config"}:
            if name in op.attributes:
                del op.attributes[name]
        if "decomposition_config" in op.attributes:
            kept = ", ".join(f"{k} = {v}" for k, v in decomposition_options(function).items())
            op.attributes["decomposition_config"] = mlir.parse_attribute(f"{{{kept}}}")
    for cast in mlir.find(function, "amdgpu.fat_raw_buffer_cast"):
        cast.result.replace_all_uses_with(cast.operands[0])
    return mlir.text_of(function)


def default_config(source: str, target: Target) -> Config:
    """What IREE chooses for an unconfigured function when nobody tunes it."""
    select = "--pass-pipeline=builtin.module(iree-llvmgpu-select-lowering-strategy)"
    configured = tools.run("iree-opt", with_target(source, target), select).decode()
    module = mlir.parse(source)
    stated = decomposition_options(dispatch_function(module))  # IREE's choice replaces these.
    config = read_dispatch(configured, any_pipeline=True)[1]
    return config.model_copy(update={"decomposition": stated | config.decomposition})


def with_target(source: str, target: Target) -> str:
    module = mlir.parse(source)
    attribute = mlir.parse_attribute(target.attribute)
    dispatch_function(module).attributes["hal.executable.target"] = attribute
    return str(module)

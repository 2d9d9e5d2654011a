"""Tuning specs: writing one, and the flag that applies it."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from tuner.errors import TunerError
from tuner.kernel.config import Config
from tuner.kernel.read import dispatch_function, site_ops
from tuner.resources import render
from tuner.toolchain import mlir
from tuner.toolchain.target import CUDA, Target


class SitePlace(BaseModel):
    """How a spec finds an op: it is number `index` of the `count` ops of that name."""

    model_config = ConfigDict(frozen=True)

    op: str
    index: int
    count: int


class SpecEntry(BaseModel):
    """The config of one dispatch. A verdict belongs to the exact dispatch, so it goes by name."""

    model_config = ConfigDict(frozen=True)

    dispatch: str
    places: dict[str, SitePlace]
    config: Config


def spec_entry(source: str, config: Config) -> SpecEntry:
    module = mlir.parse(source)
    function = dispatch_function(module)
    places = {}
    for site, op in site_ops(function).items():
        if site in config.ops:
            peers = mlir.find(function, op.name)
            places[site] = SitePlace(op=op.name, index=peers.index(op), count=len(peers))
    return SpecEntry(dispatch=mlir.symbol(function), places=places, config=config)


def render_spec(entries: Sequence[SpecEntry]) -> str:
    return render("specs/spec.mlir.j2", entries=entries)


def spec_flag(path: Path, target: Target) -> str:
    if target.backend != CUDA:
        return f"--iree-codegen-tuning-spec-path={path.absolute()}"
    # On CUDA, IREE 3.13 and 3.14 silently ignore that flag.
    if "@" in str(path.absolute()):
        raise TunerError(
            f"IREE cannot load a spec for CUDA from a path with '@': {path.absolute()}"
        )
    return f"--iree-codegen-transform-dialect-library={path.absolute()}@__kernel_config"

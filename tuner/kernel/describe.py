"""A config in words."""

from tuner.kernel.config import VECTOR_DISTRIBUTE, Basis, Config, OpConfig
from tuner.kernel.kernel import Kernel, Site


def describe(kernel: Kernel, config: Config) -> list[str]:
    """A few sentences that say how the work is distributed."""
    if config.pipeline != VECTOR_DISTRIBUTE:
        return [f"It uses the {config.pipeline} pipeline, with {config.threads} threads."]
    root = config.of(kernel.root)
    sentences = [
        f"A workgroup of {config.threads} threads takes {_tiles(kernel.root, root.workgroup)}, "
        f"and steps by {_tiles(kernel.root, root.step)}."
    ]
    for site in kernel.sites:
        op = config.of(site)
        if op.subgroup_basis or op.lane_basis:
            sentences.append(
                f"{site.name.upper() if kernel.is_attention else site.name}: {_layout(site, op)}."
            )
    return sentences


def _tiles(site: Site, tiles: tuple[int, ...] | None) -> str:
    sizes = zip(site.loops, tiles or (), strict=False)
    return " x ".join(f"{size} {loop.name}" for loop, size in sizes if size) or "everything"


def _spread(site: Site, basis: Basis | None) -> str:
    """For example `2 page x 16 slot`, the slowest first."""
    axes = basis.named([loop.name for loop in site.loops]) if basis else []
    return " x ".join(f"{count} {name}" for name, count in axes)


def _layout(site: Site, op: OpConfig) -> str:
    subgroups, lanes = _spread(site, op.subgroup_basis), _spread(site, op.lane_basis)
    parts = [
        f"subgroups over {subgroups}" if subgroups else "one subgroup",
        *([f"lanes over {lanes}"] if lanes else []),
        *([f"vectors of {_tiles(site, op.thread)}"] if any(op.thread or ()) else []),
        *([f"using {op.intrinsic}"] if op.intrinsic else []),
    ]
    return ", ".join(parts)

"""A config as numbers for the sampler's models.

They describe what each thread does, not how a knob is spelt, so they mean the same in every family.
"""

import math
import re

from tuner.kernel.config import Config
from tuner.kernel.kernel import Kernel
from tuner.kernel.layout import tiles_of


def features_of(kernel: Kernel, config: Config) -> list[float]:
    tiles, nothing = tiles_of(kernel, config), (0,) * len(kernel.root.loops)
    sizes: list[float] = [config.threads, config.subgroup_size, *tiles.values()]
    flags: list[float] = []
    layouts: dict[str, list[object]] = {name: [] for name in tiles}
    # The ops of a reduction share one layout, and attention's is on its two matmuls.
    for site in kernel.sites[1:3] if kernel.is_attention else kernel.sites[:1]:
        op, alone = config.of(site), ((1, 0),) * len(site.loops)
        subgroups = op.subgroup_basis.spread if op.subgroup_basis else alone
        lanes = op.lane_basis.spread if op.lane_basis else alone
        vectors = op.thread or nothing
        held = 1.0
        for loop, (groups, order), (count, stride), vector in zip(
            site.loops, subgroups, lanes, vectors, strict=False
        ):
            repeats = tiles[loop.name] / (groups * count * (vector or 1))
            held *= repeats * (vector or 1)
            sizes += [groups, count, stride or 1, vector or 1, repeats]
            # IREE reduces across subgroups with the lanes of the same loop.
            flags.append(float(groups > count))
            layouts[loop.name].append((groups, order, count, stride))
        shape = re.search(r"(\d+)x\d+x(\d+)", op.intrinsic or "")
        sizes += [
            held,
            math.prod(n for n, _ in lanes),
            *map(int, shape.groups() if shape else (1, 1)),
        ]
        flags += [
            float((op.intrinsic or "").startswith("V")),
            float("col_major" in op.other.get("mma_kind", "")),
            len(re.findall(r"\d", op.other.get("promote_operands", ""))),
        ]
    # Where the matmuls spread a loop differently, the scores pass through shared memory.
    flags.append(float(any(len(set(both)) > 1 for both in layouts.values())))
    return [*map(math.log2, sizes), *flags]

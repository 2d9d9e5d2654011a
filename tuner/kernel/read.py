"""From a configured dispatch function to its `Kernel` and `Config`."""

from collections import Counter
from collections.abc import Sequence

from iree.compiler import ir
from iree.compiler.dialects import iree_codegen

from tuner.kernel.config import BASIS_KEYS, TILE_KEYS, VECTOR_DISTRIBUTE, Basis, Config, OpConfig
from tuner.kernel.kernel import Kernel, Loop, Role, Site
from tuner.toolchain import mlir
from tuner.toolchain.indexing import (
    ATTENTION_OPS,
    AttentionOperands,
    indexing_maps,
    loop_extents,
    reduction_loops,
)
from tuner.verdict import Rejection, Verdict, unsupported

# Each matmul of attention lacks one kind of loop.
_MATMULS = {"qk": Role.N, "pv": Role.K1}


def dispatch_function(module: mlir.Module) -> mlir.Operation:
    return next(op for op in mlir.find(module.operation, "func.func") if len(op.regions[0].blocks))


def read_dispatch(
    source: str, loop_names: Sequence[str] = (), *, any_pipeline: bool = False
) -> tuple[Kernel, Config]:
    """Read the one function in `source`. `loop_names` replaces the default names."""
    module = mlir.parse(source)
    function = dispatch_function(module)
    pipeline = pipeline_of(function)
    if pipeline is None:
        raise unsupported("the function has no translation_info, so it is not a pipeline test")
    if pipeline != VECTOR_DISTRIBUTE and not any_pipeline:
        raise unsupported(f"its pipeline is {pipeline}, not {VECTOR_DISTRIBUTE}")
    translation = iree_codegen.TranslationInfoAttr(function.attributes["translation_info"])
    subspans = mlir.find(function, "hal.interface.binding.subspan")
    if not subspans:
        raise unsupported("the function has no hal.interface bindings, so it cannot be launched")

    sites: list[Site] = []
    configs: dict[str, OpConfig] = {}
    has_mask, ops = False, configured_ops(function)
    for name, op in ops.items():
        loops = _loops(op, loop_names)
        sites.append(Site(name, loops, len(loops)))
        configs[name] = _op_config(op.attributes["lowering_config"])
        if op.name in ATTENTION_OPS:
            has_mask = AttentionOperands.of(op).mask is not None
            for matmul, lacks in _MATMULS.items():
                own_loops = tuple(loop for loop in loops if loop.role is not lacks)
                sites.append(Site(matmul, own_loops, len(loops)))
                configs[matmul] = _matmul_config(op, matmul)

    layout = str(subspans[0].attributes["layout"])
    options = translation.configuration
    element_type = mlir.element_type(ops[sites[0].name].operands[0].type)
    kernel = Kernel(
        mlir.symbol(function),
        source,
        layout,
        tuple(sites),
        has_mask,
        element_type,
    )
    return kernel, Config(
        workgroup_size=tuple(translation.workgroup_size),
        subgroup_size=translation.subgroup_size,
        ops=configs,
        pipeline=pipeline,
        decomposition=decomposition_options(function),
        options="" if options is None else str(options),
    )


def decomposition_options(function: mlir.Operation) -> dict[str, str]:
    """What attention's `decomposition_config` holds besides the configs of the matmuls."""
    configs = [mlir.attribute(op, "decomposition_config") for op in mlir.walk(function)]
    entries = [entry for c in configs if c is not None for entry in mlir.entries(c).items()]
    return {key: str(value) for key, value in entries if not key.endswith("_attrs")}


def site_ops(function: mlir.Operation) -> dict[str, mlir.Operation]:
    """The ops that could carry a config, by site name. The names do not depend on the config."""
    kinds = ("linalg.generic", *ATTENTION_OPS)
    ops = [op for op in mlir.walk(function) if op.name in kinds or _is_configured(op)]
    return dict(zip(_numbered([_kind(op) for op in ops]), ops, strict=True))


def configured_ops(function: mlir.Operation) -> dict[str, mlir.Operation]:
    """The ops that carry a config, by site name, the root first."""
    names = site_ops(function)
    named = [(name, op) for name, op in names.items() if _is_configured(op)]
    if not named:
        raise unsupported("no op in the function has a lowering_config")
    if "attention_0" in names:
        raise unsupported("the function has more than one attention op")
    root = max(
        reversed(named),
        key=lambda site: (
            site[0] == "attention",
            _tiles_workgroups(site[1]),
            "reduction" in site[0],
        ),
    )
    return dict([root, *named])


def _is_configured(op: mlir.Operation) -> bool:
    return "lowering_config" in op.attributes


def _kind(op: mlir.Operation) -> str:
    if op.name in ATTENTION_OPS:
        return "attention"
    return "reduction" if reduction_loops(op) else "elementwise"


def _tiles_workgroups(op: mlir.Operation) -> bool:
    return _op_config(op.attributes["lowering_config"]).workgroup is not None


def _numbered(names: list[str]) -> list[str]:
    """Tell equal names apart: `k2, k2` becomes `k2_0, k2_1`."""
    totals = Counter(names)
    return [
        f"{name}_{names[:position].count(name)}" if totals[name] > 1 else name
        for position, name in enumerate(names)
    ]


def pipeline_of(function: mlir.Operation) -> str | None:
    found = mlir.attribute(function, "translation_info")
    if found is None:
        return None
    pipeline = str(iree_codegen.TranslationInfoAttr(found).pass_pipeline)
    return pipeline.removeprefix("#iree_gpu.pipeline<").removesuffix(">")


def _loops(op: mlir.Operation, names: Sequence[str]) -> tuple[Loop, ...]:
    extents = loop_extents(op, [mlir.shape_of(operand.type) for operand in op.operands])
    if op.name in ATTENTION_OPS:
        roles = _attention_roles(op)
        defaults = _numbered([role.value for role in roles])
    else:
        reduced = reduction_loops(op)
        roles = [Role.REDUCTION if i in reduced else Role.PARALLEL for i in range(len(extents))]
        defaults = [f"d{i}" for i in range(len(extents))]
    chosen = names if len(names) == len(extents) else defaults
    return tuple(map(Loop, chosen, roles, extents))


def _attention_roles(op: mlir.Operation) -> list[Role]:
    maps, at = indexing_maps(op), AttentionOperands.of(op)
    detail = iree_codegen.get_attention_op_detail(
        maps[at.query], maps[at.key], maps[at.value], maps[at.output]
    )
    roles = {
        loop: role
        for role in (Role.BATCH, Role.M, Role.N, Role.K1, Role.K2)
        for loop in getattr(detail, f"{role}_dims")
    }
    return [roles.get(loop, Role.BATCH) for loop in range(maps[0].n_dims)]


def _matmul_config(op: mlir.Operation, matmul: str) -> OpConfig:
    found = mlir.attribute(op, "decomposition_config")
    for key in (f"{matmul}_attrs", "lowering_config"):
        found = None if found is None else mlir.entries(found).get(key)
    if found is None:
        raise Rejection(
            Verdict.ILLEGAL,
            f"attention has no lowering_config under decomposition_config.{matmul}_attrs",
        )
    return _op_config(found)


def _op_config(attribute: mlir.Attribute) -> OpConfig:
    if not str(attribute).startswith("#iree_gpu.lowering_config"):
        raise unsupported(f"{str(attribute).partition('<')[0]} is not an #iree_gpu.lowering_config")
    fields: dict[str, object] = {}
    other = {}
    for key, value in mlir.entries(attribute.attributes).items():
        if key in TILE_KEYS:
            fields[key] = _integer_list(key, value)
        elif key in BASIS_KEYS:
            if not isinstance(value, ir.ArrayAttr) or len(value) != 2:
                raise Rejection(Verdict.ILLEGAL, f"{key} must be [[counts], [mapping]]: {value}")
            counts, mapping = (_integer_list(key, part) for part in value)
            fields[key] = Basis(counts=counts, mapping=mapping)
        else:
            other[key] = str(value)
    return OpConfig.model_validate(fields | {"other": other})


def _integer_list(key: str, value: mlir.Attribute) -> tuple[int, ...]:
    if not isinstance(value, ir.ArrayAttr) or not all(isinstance(x, ir.IntegerAttr) for x in value):
        raise Rejection(Verdict.ILLEGAL, f"{key} must hold lists of integers, not {value}")
    return mlir.integers(value)

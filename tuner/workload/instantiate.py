"""Rendering a workload's template into a kernel that can be tuned, and into a whole program."""

from jinja2 import TemplateError, TemplateNotFound, TemplateSyntaxError

from tuner.errors import TunerError
from tuner.kernel.tunable import Tunable, default_config, make_tunable
from tuner.limits import LARGEST_DYNAMIC_EXTENT
from tuner.resources import environment
from tuner.toolchain import mlir, tools
from tuner.toolchain.target import Target
from tuner.verdict import Rejection
from tuner.workload.shapes import Loops, rounded
from tuner.workload.workload import Workload


def instantiate(workload: Workload, target: Target) -> Tunable:
    source, loop_names = _render(workload, "dispatch")
    mlir.parse(source, origin=f"the output of {workload.template}")
    try:
        default = default_config(source, target)
    except (Rejection, tools.ToolFailure) as error:
        cause = error.reason if isinstance(error, Rejection) else error
        raise TunerError(f"IREE has no config for this kernel: {cause}") from None
    body, _ = _render(workload, "dispatch", configured=True)
    return make_tunable(body, default, target, loop_names)


def as_program(workload: Workload) -> str:
    """The same computation as a function of tensors, as a model would have it."""
    return _render(workload, "program")[0]


def _render(workload: Workload, frame: str, *, configured: bool = False) -> tuple[str, list[str]]:
    variables = workload.parameters | {
        "frame": f"kernels/{frame}.mlir.j2",
        "configured": configured,
        "largest_dynamic_extent": LARGEST_DYNAMIC_EXTENT,
        "Loops": Loops,
        "rounded": rounded,
    }
    try:
        template = environment(workload.path.parent).get_template(workload.template)
        rendered = template.make_module(variables)
    except TemplateNotFound as error:
        raise TunerError(f"{workload.path}: there is no template {error.name}") from None
    except TemplateSyntaxError as error:
        raise TunerError(f"{error.filename}:{error.lineno}: {error.message}") from None
    except (TemplateError, ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise TunerError(f"cannot render {workload.template}: {error}") from None
    loops = getattr(rendered, "loops", None)
    return str(rendered).lstrip("\n"), list(loops.extents) if isinstance(loops, Loops) else []

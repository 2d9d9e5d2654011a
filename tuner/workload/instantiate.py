"""Rendering a workload's template into a kernel that can be tuned."""

from jinja2 import TemplateError, TemplateNotFound, TemplateSyntaxError

from tuner.errors import TunerError
from tuner.kernel.tunable import Tunable, make_tunable
from tuner.resources import environment
from tuner.toolchain import mlir
from tuner.toolchain.target import Target
from tuner.workload.shapes import Loops, rounded
from tuner.workload.workload import Workload

# A bound lets the compiler keep index arithmetic in 32 bits.
LARGEST_DYNAMIC_EXTENT = 65536


def instantiate(workload: Workload, target: Target) -> Tunable:
    source, loop_names = _render(workload, configured=False)
    body, _ = _render(workload, configured=True)
    mlir.parse(source, origin=f"the output of {workload.template}")
    return make_tunable(source, body, target, loop_names)


def _render(workload: Workload, *, configured: bool) -> tuple[str, list[str]]:
    variables = workload.parameters | {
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

"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import json
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

import tuner
from tuner.commands.options import DEFAULT_BUNDLE_SIZE, DEFAULT_TRIALS, TimerChoice
from tuner.errors import TunerError

NEGATIVE_RESULT, BAD_INPUT, UNDECIDED, INTERRUPTED = 1, 2, 3, 130

app = typer.Typer(
    help="Find the fastest correct VectorDistribute config for an IREE GPU kernel.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Dynamic = Annotated[
    int | None, typer.Option(metavar="N", help="The extent of every dynamic dimension.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="SPEC", help="A program's next argument: 4x16xi64, @a.npy."),
]
Jobs = Annotated[int | None, typer.Option(metavar="J", help="Workers. [default: one a core]")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a search.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
L2 = Annotated[Literal["cold", "warm"], typer.Option(help="The state of the cache when timing.")]


@app.command()
def search(
    target: Annotated[str, typer.Option(metavar="T", help="A GPU, such as sm_80 or mi300x.")],
    workload: Annotated[
        str, typer.Argument(help="A built-in name, a TOML file or an MLIR file.")
    ] = "paged-attention",
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a parameter.")
    ] = None,
    dynamic: Dynamic = None,
    inputs: Inputs = None,
    dispatch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Tune only this dispatch of a program.")
    ] = None,
    trials: Annotated[
        int, typer.Option(metavar="N", help="Configs in the study, IREE's default included.")
    ] = DEFAULT_TRIALS,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Start no trial after this long.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="Seeds the sampler.")] = 0,
    jobs: Jobs = None,
    timer: Annotated[
        TimerChoice, typer.Option(help="auto uses a GPU if there is one; cpu only rehearses.")
    ] = "auto",
    l2: L2 = "cold",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The study. [default: under tuner-out/]")
    ] = None,
) -> None:
    """Search for the best config, and write it as a lit test and a tuning spec."""
    from tuner.cli import display, summary
    from tuner.commands.search import default_folder, folder_of

    changes = dict(map(_key_and_value, settings or []))
    with display.live_progress() as progress:
        results = tuner.search(
            workload,
            target=target,
            settings=changes,
            dynamic=dynamic,
            inputs=inputs or (),
            dispatch=dispatch,
            trials=trials,
            time_limit=time_limit,
            seed=seed,
            jobs=jobs,
            timer=timer,
            l2=l2,
            scheduler=scheduler,
            out=out,
            progress=progress,
        )
    root = out or default_folder(results.workload, results.target, changes, dynamic, dispatch)
    studies = {root: results} | {folder_of(root, other.kernel): other for other in results.others}
    summary.show_all(studies)
    raise typer.Exit(max(map(_status, studies.values()), key=[0, UNDECIDED, NEGATIVE_RESULT].index))


def _status(results: "tuner.Results") -> int:
    if results.best:
        return 0
    return (
        UNDECIDED if all(trial.verdict.undecided for trial in results.trials) else NEGATIVE_RESULT
    )


def _key_and_value(setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise TunerError(f"--set takes KEY=VALUE, not '{setting}'")
    return key.strip(), value.strip()


@app.command()
def check(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Pipeline tests or programs.")
    ],
    target: Annotated[
        str | None, typer.Option(metavar="T", help="Instead of the one that a file names.")
    ] = None,
    dynamic: Dynamic = None,
    inputs: Inputs = None,
    spec: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A tuning spec to compile programs with.")
    ] = None,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Execute the kernels of lit tests or programs, and say whether they are right."""
    from tuner.cli import display

    with display.live_progress() as progress:
        checked = tuner.check(
            files,
            target=target,
            dynamic=dynamic,
            inputs=inputs or (),
            spec=spec,
            jobs=jobs,
            progress=progress,
        )
    if as_json:
        print(json.dumps([asdict(kernel) for kernel in checked], indent=1))
    else:
        display.show_checked(checked)
    failed = [kernel.verdict for kernel in checked if kernel.verdict is not tuner.Verdict.OK]
    if failed:
        raise typer.Exit(UNDECIDED if all(v.undecided for v in failed) else NEGATIVE_RESULT)


@app.command()
def bundle(
    folder: Folder,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="BUNDLE", help="A zip file.")],
    top: Annotated[int, typer.Option(metavar="N", help="The most to pack.")] = DEFAULT_BUNDLE_SIZE,
    jobs: Jobs = None,
) -> None:
    """Pack the best survivors and the baseline, to be timed on another machine."""
    from tuner.cli import display

    with display.live_progress() as progress:
        trials = tuner.bundle(folder, output, top=top, jobs=jobs, progress=progress)
    print(f"Packed {len(trials)} kernels in {output} ({output.stat().st_size / 2**20:.1f} MiB).")
    print(f"On the GPU host, run: python {shlex.quote(output.name)} -o timings.json")


@app.command()
def measure(
    bundle: Annotated[Path, typer.Argument(help="From `tuner bundle`.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="TIMINGS", help="A JSON file.")],
    timer: Annotated[
        Literal["gpu", "runtime", "cpu"],
        typer.Option(help="runtime forces IREE's own timer; cpu only rehearses."),
    ] = "gpu",
    l2: L2 = "cold",
) -> None:
    """Check and time a bundle on this machine's GPUs. `python BUNDLE` does the same."""
    from tuner.cli import display
    from tuner.device.measure import summary

    with display.live_progress() as progress:
        timings = tuner.measure(bundle, output, timer=timer, l2=l2, progress=progress)
    print(summary(timings, output))
    raise typer.Exit(0 if all(timing.samples_us for timing in timings.survey) else NEGATIVE_RESULT)


@app.command()
def rank(
    folder: Folder, timings: Annotated[Path, typer.Argument(help="From `tuner measure`.")]
) -> None:
    """Merge timings into a study, and rewrite its results and test."""
    from tuner.cli import display, summary

    with display.live_progress() as progress:
        results = tuner.rank(folder, timings, progress=progress)
    summary.show_all({folder: results})
    raise typer.Exit(_status(results))


@app.command("list")
def list_(as_json: Json = False) -> None:
    """Name the built-in workloads and the targets."""
    from tuner.cli import display

    if as_json:
        print(json.dumps(asdict(tuner.catalogue()), indent=1))
    else:
        display.show_catalogue(tuner.catalogue())


def main() -> None:
    try:
        status = app(sys.argv[1:] or ["--help"], standalone_mode=False)
    except (KeyboardInterrupt, typer.Abort):
        status = INTERRUPTED
    except TunerError as error:
        status = _refuse(str(error))
    except ModuleNotFoundError as error:
        package = "iree-base-compiler" if str(error.name).startswith("iree") else error.name
        status = _refuse(f"this command needs {package}, which is not installed")
    except Exception as error:
        # Typer's usage errors have no public base class in all of its versions.
        if not hasattr(error, "format_message"):
            raise
        status = _refuse(error.format_message())
    sys.exit(status)


def _refuse(message: str) -> int:
    print(f"error: {' '.join(message.splitlines())}", file=sys.stderr)
    return BAD_INPUT

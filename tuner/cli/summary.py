"""The closing tables of a search."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rich.table import Table

from tuner.cli.display import console, plain_table, styled
from tuner.kernel.config import Basis, Config
from tuner.study.results import LEADERS, Measurement, Results, Trial
from tuner.verdict import Verdict


def show_all(studies: dict[Path, Results]) -> None:
    """What is wrong comes first, whichever dispatch it is in. The first folder has the spec."""
    out = console()
    for folder, results in studies.items():
        for warning in _warnings(results, folder):
            out.print(warning, style="bold red")
    for folder, results in studies.items():
        _show(results, folder)
    root, first = next(iter(studies.items()))
    for name, reason in first.skipped.items():
        out.print(f"Skipped: {name}, because {reason}")
    if any(results.spec and results.spec.entry for results in studies.values()):
        flags = shlex.quote(str(root / "flags.txt"))
        out.print(f'Spec:    iree-compile ... "$(cat {flags})"')


def _show(results: Results, folder: Path) -> None:
    out = console()
    built_for = (
        "" if results.compiled_for == results.target else f", compiled for {results.compiled_for}"
    )
    out.print(
        f"{results.workload} on {results.target}{built_for} ({results.toolchain})", style="bold"
    )
    loops = ", ".join(next(iter(results.loops.values())))
    out.print(f"@{results.kernel}, with loops ({loops})")
    for part in ("", _verdicts(results), ""):
        out.print(part, soft_wrap=False)
    out.print(f"Times are {results.timed_by}.")
    for part in (_leaders(results), ""):
        out.print(part, soft_wrap=False)
    for line in _conclusion(results):
        out.print(line)
    if results.spec:
        for trial, failure in results.spec.failures.items():
            out.print(f"Trial {trial} fails in the whole program, so it is passed over: {failure}")
        out.print(results.spec.note)
    out.print(f"Results: {folder / 'results.json'}")
    if results.best:
        out.print(f"Test:    lit {shlex.quote(str(folder / 'lit'))}")


def _warnings(results: Results, folder: Path) -> Iterator[str]:
    if results.baseline.verdict is not Verdict.OK:
        verdict = results.baseline.verdict
        opening = "IREE's default is undecided" if verdict.undecided else "IREE'S DEFAULT IS WRONG"
        yield f"{opening} for @{results.kernel}: {verdict}: {results.baseline.reason}"
    for trial in results.measurement.disagreements if results.measurement else ():
        yield (
            f"THE DEVICE AND THE SIMULATOR DISAGREE on trial {trial}: "
            f"{results.trials[trial].reason}. See {folder / 'repro' / f'trial_{trial}'}."
        )


def _verdicts(results: Results) -> Table:
    table = plain_table("verdict", "trials")
    table.columns[1].justify = "right"
    counts = Counter(trial.verdict for trial in results.trials)
    for verdict in Verdict:
        if counts[verdict]:
            table.add_row(styled(verdict), str(counts[verdict]))
    return table


def _leaders(results: Results) -> Table:
    measurement, loops = results.measurement, results.loops
    heading = (
        "estimated us" if not measurement else f"{measurement.card.kind.upper()} us [95% interval]"
    )
    table = plain_table(
        "trial", heading, "registers", "threads", "tiles", "subgroups", "lanes", "vectors"
    )
    leaders = results.ranked()[:LEADERS]
    for trial in leaders if results.baseline in leaders else [*leaders, results.baseline]:
        name = "baseline" if trial.id == results.baseline.id else str(trial.id)
        tied = " (tie)" if measurement and trial.id in measurement.ties else ""
        time = _time(trial) if trial.verdict is Verdict.OK else styled(trial.verdict)
        table.add_row(
            name + tied,
            time,
            _registers(trial),
            str(trial.config.threads),
            *_knobs(trial.config, loops),
        )
    return table


def _time(trial: Trial) -> str:
    if trial.time_us is None:
        return "not timed"
    interval = " [{:.2f}, {:.2f}]".format(*trial.samples.interval_us) if trial.samples else ""
    return f"{trial.time_us:.2f}{interval}"


def _registers(trial: Trial) -> str:
    if trial.registers is None:
        return "-"
    spilled = trial.registers.spilled_bytes
    return f"{trial.registers.used}{f', spills {spilled} B' if spilled else ''}"


def _knobs(config: Config, loops: dict[str, tuple[str, ...]]) -> list[str]:
    """Short forms such as `page:4 slot:2`, with a slash between ops that differ."""

    def sizes(site: str, tiles: tuple[int, ...] | None) -> list[str]:
        return [
            f"{name}:{n}"
            for name, n in zip(loops.get(site, ()), tiles or (), strict=False)
            if n > 1
        ]

    def spread(site: str, basis: Basis | None) -> list[str]:
        return [f"{name}:{n}" for name, n in basis.named(loops.get(site, ()))] if basis else []

    columns: list[list[list[str]]] = [[], [], [], []]
    for site, op in config.ops.items():
        columns[0].append(sizes(site, op.workgroup) + sizes(site, op.step))
        columns[1].append(spread(site, op.subgroup_basis))
        columns[2].append([op.intrinsic] if op.intrinsic else spread(site, op.lane_basis))
        columns[3].append(sizes(site, op.thread))
    return [
        " / ".join(dict.fromkeys(" ".join(p) for p in column if p)) or "-" for column in columns
    ]


def _conclusion(results: Results) -> Iterator[str]:
    best, baseline, measurement = results.best, results.baseline, results.measurement
    if best is None or best.time_us is None:
        yield "No candidate survived."
        return
    if measurement and measurement.card.kind == "cpu":
        yield "These are CPU times: every trial ran the same CPU code, so the order means nothing."
        return
    if baseline.time_us is None:
        yield f"Trial {best.id} is the best."
    elif best.id == baseline.id or (measurement and not measurement.beats_baseline):
        yield f"Nothing beats IREE's default{'' if measurement else ' by the estimate'}."
    else:
        verb = "is" if measurement else "is estimated to be"
        speedup = baseline.time_us / best.time_us
        yield f"Trial {best.id} {verb} {speedup:.2f}x as fast as IREE's default."
    if measurement:
        yield from _quality(measurement)
        untimed = sum(t.verdict is Verdict.OK and t.time_us is None for t in results.trials)
        if untimed:
            yield f"{untimed} survivors have no time on this card yet; `tuner bundle` packs them."


def _quality(measurement: Measurement) -> Iterator[str]:
    achieved, peak = measurement.achieved_gb_s, measurement.card.peak_gb_s
    if achieved:
        share = f", {achieved / peak:.0%} of the card's {peak:.0f} GB/s" if peak else ""
        yield f"The best moves {achieved:.0f} GB/s{share}."
    if measurement.drift_in_finals is not None:
        yield (
            f"Drift: {measurement.drift_in_finals:+.1%} during the finals, "
            f"{measurement.drift_since_survey:+.1%} since the finalists were first timed."
        )
    correlation = measurement.estimate_correlation
    shown = "undecided (too few trials)" if correlation is None else f"{correlation:.2f}"
    yield f"Rank correlation of estimate and measurement: {shown}."
    yield f"Driver: {measurement.card.driver}."

"""Running `iree-opt` and `iree-compile`."""

import re
import signal
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

from tuner.errors import TunerError
from tuner.verdict import Rejection, Verdict

SUPPORTED_RELEASES = ("3.13", "3.14")
_PACKAGE = "iree-base-compiler"
_LONGEST_MESSAGE = 240


@cache
def version() -> str:
    """The installed compiler's version, if this tool supports it."""
    try:
        installed = metadata.version(_PACKAGE)
    except metadata.PackageNotFoundError:
        raise TunerError(f"the IREE compiler is missing: pip install {_PACKAGE}") from None
    if ".".join(installed.split(".")[:2]) not in SUPPORTED_RELEASES:
        raise TunerError(
            f"{_PACKAGE} {installed} is not supported; install {' or '.join(SUPPORTED_RELEASES)}"
        )
    return installed


def describe() -> str:
    return f"{_PACKAGE} {version()}"


@cache
def _binary(tool: str) -> Path:
    # The wheel's commands are Python wrappers that take longer to start than these take to run.
    version()
    path = Path(str(metadata.distribution(_PACKAGE).locate_file("iree/compiler/_mlir_libs")))
    if not (path / tool).is_file():
        raise TunerError(f"{tool} is missing from {path}: reinstall {_PACKAGE}")
    return path / tool


class ToolFailure(Exception):
    """A compiler ended with an error or a signal. The message is its first error, on one line."""

    def __init__(self, message: str, crashed: bool, line: str = "") -> None:
        super().__init__(message, crashed, line)
        self.line = line  # Such as ":12", if the error has a place in the input.
        self.message = message
        self.crashed = crashed

    def __str__(self) -> str:
        return self.message

    def rejection(self, verdict: Verdict, step: str) -> Rejection:
        if self.crashed:
            return Rejection(Verdict.CRASHED, f"{step} crashed the compiler: {self.message}")
        return Rejection(verdict, f"{step} failed: {self.message}")


def run(tool: str, source: str | bytes, *flags: str) -> bytes:
    """Feed `source` to an IREE tool and return its output. Time limits are the worker's job."""
    process = subprocess.run(
        [_binary(tool), "-", "--mlir-disable-threading", "--mlir-print-op-on-diagnostic=0", *flags],
        input=source.encode() if isinstance(source, str) else source,
        capture_output=True,
        check=False,
    )
    if process.returncode != 0:
        raise _failure(process.returncode, process.stderr.decode(errors="replace"))
    return process.stdout


def _failure(status: int, log: str) -> ToolFailure:
    if "out of memory" in log or "bad_alloc" in log:
        return ToolFailure("it ran out of the memory allowed to a worker", crashed=True)
    error = re.search(r"(?:error|LLVM ERROR): (.*)|(Assertion .*)", log)
    message = (error[1] or error[2]).strip() if error else ""
    message = re.sub(r": %\w+ = .*", "", message)  # Some messages end with the whole op.
    if len(message) > _LONGEST_MESSAGE:
        message = message[:_LONGEST_MESSAGE] + "..."
    if status < 0:
        cause = signal.strsignal(-status) or f"signal {-status}"
        return ToolFailure(f"{cause}, after: {message}" if message else cause, crashed=True)
    place = re.search(r"^<stdin>(:[1-9]\d*):\d+: error", log, re.MULTILINE)
    message = message or log.strip().partition("\n")[0] or f"exit {status}"
    return ToolFailure(message, crashed=False, line=place[1] if place else "")

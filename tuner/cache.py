"""Results kept between commands, so that nothing is paid for twice. It is safe to delete."""

import contextlib
import gzip
import hashlib
import os
import tempfile
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter

from tuner.resources import CONFIGS, TEMPLATES

T = TypeVar("T")
VARIABLE = "TUNER_CACHE"
_MOST_BYTES = 1 << 30


def folder() -> Path | None:
    chosen = os.environ.get(VARIABLE)
    if chosen:
        return None if chosen == "off" else Path(chosen).expanduser()
    with contextlib.suppress(RuntimeError):  # There is no home.
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tuner")
    return None


@cache
def _tool_version() -> str:
    """Of the source itself, so that an edit to a gate forgets its verdicts."""
    files = [
        *Path(__file__).parent.rglob("*.py"),
        *TEMPLATES.rglob("*.j2"),
        CONFIGS / "targets.toml",
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()


@cache
def _adapter(type_: Any) -> TypeAdapter[Any]:
    config = ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
    )
    return TypeAdapter(tuple[type_], config=config)


def remembered(
    type_: Any, key: object, compute: Callable[[], T], keep: Callable[[T], bool] = lambda _: True
) -> T:
    """`compute()`, or what it gave for a key of the same `repr`. A damaged entry is a miss."""
    root = folder()
    if root is None:
        return compute()
    path = root / f"{hashlib.sha256(repr((_tool_version(), key)).encode()).hexdigest()}.tuner.gz"
    with contextlib.suppress(OSError, EOFError, ValueError, zlib.error):
        (value,) = _adapter(type_).validate_json(gzip.decompress(path.read_bytes()))
        path.touch()
        return value
    value = compute()
    if keep(value):
        with contextlib.suppress(OSError):
            _prune(root)
            with tempfile.NamedTemporaryFile(dir=root, suffix=".tuner.gz", delete=False) as file:
                file.write(gzip.compress(_adapter(type_).dump_json((value,)), 1))
            Path(file.name).replace(path)
    return value


@cache
def _prune(root: Path) -> None:
    """Once a process, drop what was used least lately."""
    root.mkdir(parents=True, exist_ok=True)
    entries = [(path, path.stat()) for path in root.glob("*.tuner.gz")]
    total = 0
    for path, status in sorted(entries, key=lambda entry: -entry[1].st_mtime):
        total += status.st_size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)

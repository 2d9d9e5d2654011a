"""Runs pipeline tests with the tools of the Python environment that lit runs in, or else on PATH.

`lit -D filecheck=COMMAND` chooses another FileCheck, such as LLVM's.
"""

import os
import shlex
import shutil
import sysconfig
import tempfile
from pathlib import Path

import lit.formats

config.name = "tuner"
config.suffixes = [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = str(Path(tempfile.gettempdir(), f"tuner-lit-{os.getuid()}"))

# The native binaries come first, because the wheel's commands are slow Python wrappers.
native = Path(sysconfig.get_path("platlib"), "iree", "compiler", "_mlir_libs")
path = os.pathsep.join([str(native), sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
config.environment["PATH"] = path

found = shutil.which("filecheck", path=path) or "FileCheck"
filecheck = lit_config.params.get("filecheck", shlex.quote(found))
config.substitutions.append((r"(?<= )FileCheck(?= )", filecheck))
config.substitutions.append((r"(?<= )%s(?= |$)", "'%s'"))  # The folder's path may have spaces.

import shutil

import pytest
from support import ROOT, VENDORS, lit, tunable

from tuner.emit.lit_file import lit_test, write_lit_config


@pytest.mark.parametrize("target", VENDORS)
@pytest.mark.parametrize(
    ("old", "new", "passes"),
    [
        ("", "", True),
        ("thread = [0, 8, 0, 0]", "thread = [0, 4, 0, 0]", False),
        ("workgroup = [1, 32,", "workgroup = [1, 64,", False),
        (", 32]\n}>\n#qk", "0, 32]\n}>\n#qk", False),
    ],
    ids=["unchanged", "thread", "workgroup", "partial_reduction"],
)
def test_a_test_pins_its_config(tmp_path, target, old, new, passes):
    kernel = tunable(target)
    text = lit_test(kernel, kernel.default, "IREE's default.")
    assert old in text
    (tmp_path / "test.mlir").write_text(text.replace(old, new) if old else text)
    write_lit_config(tmp_path)
    assert (lit(tmp_path).returncode == 0) == passes


def test_the_checked_in_lit_config_is_the_one_that_the_tool_writes(tmp_path):
    write_lit_config(tmp_path)
    assert (tmp_path / "lit.cfg.py").read_text() == (ROOT / "lit_tests/lit.cfg.py").read_text()


@pytest.mark.skipif(not shutil.which("FileCheck-19"), reason="needs LLVM's FileCheck")
def test_the_checked_in_tests_pass_under_llvms_filecheck():
    process = lit(ROOT / "lit_tests", "-D", "filecheck=FileCheck-19 --enable-var-scope")
    assert process.returncode == 0, process.stdout

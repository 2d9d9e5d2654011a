"""Rewrite `lit_tests/` with the winners of short seeded searches."""

import shutil
import tempfile
from pathlib import Path

import tuner
from tuner.emit.lit_file import write_lit_config

LIT_TESTS = Path(__file__).parent.parent / "lit_tests"
FOLDERS = {"sm_80": "NVVM", "gfx942": "ROCDL"}
VARIANTS = {"paged_attention": {"mask": "zero"}, "paged_attention_causal": {"mask": "causal"}}
TRIALS = 40


def main() -> None:
    write_lit_config(LIT_TESTS)
    for target, folder in FOLDERS.items():
        for name, settings in VARIANTS.items():
            with tempfile.TemporaryDirectory() as out:
                tuner.search(
                    target=target, settings=settings, trials=TRIALS, timer="estimate", out=out
                )
                (test,) = Path(out, "lit").glob("*.mlir")
                destination = (
                    LIT_TESTS / folder / f"pipeline_vector_distribute_{name}_{target}.mlir"
                )
                print(shutil.copy(test, destination))


if __name__ == "__main__":
    main()

"""Rewrite `lit_tests/` from short seeded searches, and print each test's mutation score."""

import shutil
import sys
import tempfile
from pathlib import Path

import tuner
from tuner.commands.options import TestKind
from tuner.emitting.lit_file import write_lit_config

LIT_TESTS = Path(__file__).parent.parent / "lit_tests"
FOLDERS = {"sm_80": "NVVM", "gfx942": "ROCDL"}
# One of each kernel family.
WORKLOADS: dict[str, TestKind] = {
    "paged-attention": "cases",
    "paged-gqa": "pipeline",
    "paged-mla": "pipeline",
    "attention-small": "pipeline",
    "decode-small": "pipeline",
    "prefill-small": "pipeline",
    "matvec": "pipeline",
    "row-sum-unaligned": "pipeline",
    "softmax": "pipeline",
    "layernorm-unaligned": "pipeline",
}
TRIALS = 10


def main() -> None:
    """With arguments, only the workloads that they name."""
    write_lit_config(LIT_TESTS)
    for workload in sys.argv[1:] or WORKLOADS:
        for target, folder in FOLDERS.items():
            with tempfile.TemporaryDirectory() as out:
                tuner.search(
                    workload, target=target, trials=TRIALS, timer="estimate", shrink=False, out=out
                )
                emitted = tuner.emit(out, kind=WORKLOADS[workload])
                name = f"pipeline_vector_distribute_{workload.replace('-', '_')}_{target}.mlir"
                shutil.copy(emitted.test, LIT_TESTS / folder / name)
                for function, score in emitted.scores.items():
                    print(f"{target} @{function} {score}", flush=True)
                if (workload, target) == ("paged-attention", "sm_80"):
                    padding = tuner.emit(out, kind="padding").test
                    shutil.copy(padding, LIT_TESTS / "gpu_apply_padding_paged_attention.mlir")


if __name__ == "__main__":
    main()

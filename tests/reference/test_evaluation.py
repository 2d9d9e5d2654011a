import weakref

import pytest
from support import CASES, cli, outcome_of, tunable

from tuner.gates import simulation
from tuner.reference import recent
from tuner.reference.evaluation import Scenario


def test_inputs_are_shared_until_another_kernel_needs_their_memory(monkeypatch):
    monkeypatch.setattr(recent, "_ROOM_FOR_OTHER_KERNELS", 1000)
    monkeypatch.setattr(recent, "_recent", {})
    source = tunable().kernel.source
    first = weakref.ref(recent.evaluation_for(source, Scenario(3)))
    recent.evaluation_for(source, Scenario(4))
    assert recent.evaluation_for(source, Scenario(3)) is first()

    recent.evaluation_for(tunable(workload="row-sum").kernel.source, Scenario(3))
    assert first() is None


def test_a_kernel_that_is_too_large_to_execute_is_undecided(monkeypatch):
    monkeypatch.setattr(simulation, "simulate", lambda *_, **__: bytearray(1 << 60))
    outcome = outcome_of(tunable())
    assert outcome.verdict.undecided
    assert "more memory" in outcome.reason


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("sizes = [8, 32, 128]", "sizes = [4, 32, 128]", "has the sizes [4, 32, 128]"),
        ("offsets = [0, 0, 0], sizes = [8,", "offsets = [1, 0, 0], sizes = [8,", "reaches past"),
    ],
)
def test_a_load_that_contradicts_its_types_is_named(tmp_path, right, wrong, words):
    path = tmp_path / "kernel.mlir"
    path.write_text((CASES / "right_1.mlir").read_text().replace(right, wrong, 1))
    process = cli("check", path)
    assert process.returncode == 3
    assert words in process.stdout

"""What every timer must do. Those whose device is absent are skipped."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support import SMALL, outcome_of, tunable

from tuner.device import iree_runtime
from tuner.device.timer import Arena
from tuner.errors import TunerError
from tuner.gates.simulation import probe_for
from tuner.timing.launcher import cpu_module, with_module
from tuner.verdict import Rejection

EXTENT = 5
TIMERS = {
    "iree-runtime-cpu": ("sm_80", lambda: iree_runtime.IreeRuntimeTimer("cpu", 0)),
    "iree-runtime-cuda": ("sm_80", lambda: iree_runtime.IreeRuntimeTimer("cuda", 0)),
    "iree-runtime-hip": ("gfx942", lambda: iree_runtime.IreeRuntimeTimer("hip", 0)),
}


@cache
def executable_for(target, kind):
    kernel = tunable(target, **SMALL)
    executable = outcome_of(kernel, extent=EXTENT).executable
    if kind == "cpu":
        return replace(executable, module=cpu_module(kernel.kernel, EXTENT))
    return with_module(executable, kernel.kernel, kernel.target, EXTENT)


@pytest.fixture(params=TIMERS)
def loaded(request):
    target, make_timer = TIMERS[request.param]
    try:
        timer = make_timer()
    except TunerError as error:
        pytest.skip(str(error))
    probe = probe_for(tunable(target, **SMALL).kernel, EXTENT)
    timer.upload(Arena(probe, timer.card.kind))
    return timer, probe, executable_for(target, timer.card.kind)


def test_it_computes_the_right_output_and_leaves_the_inputs(loaded):
    timer, probe, executable = loaded
    buffers = timer.load(executable).run()
    assert probe.check(buffers) < 0.001
    assert all(map(np.array_equal, buffers[:-1], probe.buffers[:-1]))


def test_the_output_follows_the_uploaded_inputs(loaded):
    timer, probe, executable = loaded
    other = replace(probe, buffers=(np.zeros_like(probe.buffers[0]), *probe.buffers[1:]))
    timer.upload(Arena(other, timer.card.kind))
    with pytest.raises(Rejection, match="wrong_result"):
        probe.check(timer.load(executable).run())


@pytest.mark.parametrize("cache_state", ["cold", "warm"])
def test_sampling_gives_a_time_and_changes_no_result(loaded, cache_state):
    timer, probe, executable = loaded
    kernel = timer.load(executable)
    assert kernel.sample(cache_state) > 0
    assert probe.check(kernel.run()) < 0.001


@pytest.mark.parametrize("target", ["sm_80", "gfx942"])
def test_a_gpu_module_holds_the_very_binary_that_passed_the_gates(target):
    executable = executable_for(target, "gpu")
    assert executable.code in executable.module

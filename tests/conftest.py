import os
import tempfile

# Before NumPy loads: the tests already run on every core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# The user's own cache is left alone. Tests share one, so a kernel is judged once a run.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="tuner-tests-")
    os.environ["TUNER_CACHE"] = _cache.name
elif hasattr(os, "sched_setaffinity"):
    # A command starts a worker for each core that it may use, and most of a short one is their
    # start-up. So the test processes divide the cores. Tests of concurrency ask for `--jobs=2`.
    _index = int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
    _cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(
        0, _cores[_index :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])] or _cores
    )

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def no_cache(monkeypatch):
    monkeypatch.setenv("TUNER_CACHE", "off")

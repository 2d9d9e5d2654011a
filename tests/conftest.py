import os
import tempfile

# Before NumPy loads: the tests already run on every core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# The user's own cache is left alone. Tests share one, so a kernel is judged once a run.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="tuner-tests-")
    os.environ["TUNER_CACHE"] = _cache.name

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def no_cache(monkeypatch):
    monkeypatch.setenv("TUNER_CACHE", "off")

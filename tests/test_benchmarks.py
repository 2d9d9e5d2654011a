"""The benchmarks measure what they say. No test here asserts a speed."""

import itertools
import re
import sys

from support import ROOT, run


def bench(script, *arguments):
    process = run(sys.executable, ROOT / "scripts" / script, *arguments)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_the_scripted_baseline_really_compiles():
    output = bench("bench_throughput.py", "row-sum", "--trials=3")
    assert re.search(r"script: .* 3 of 3 compile", output)


def test_the_last_word_is_the_samplers_figure(tmp_path):
    rows = [f"{a},{b},{2 + a + b}" for a, b in itertools.product(range(4), repeat=2)]
    (tmp_path / "space.csv").write_text("\n".join(["a,b,time_ms", *rows]))
    output = bench("bench_sampler.py", tmp_path / "space.csv", "--seeds=1", "--timings=16")
    assert output.splitlines()[-1].startswith("tuner")
    assert output.split()[-1] == "1.000"  # 16 timings with no repeat are the whole space.


def test_every_search_of_the_scaling_table_is_measured():
    output = bench("bench_scaling.py", "row-sum", "--searches", "3x2")
    trials, jobs, seconds, sampler_seconds, peak_mib = map(float, output.splitlines()[1].split())
    assert (trials, jobs) == (3, 2)
    assert min(seconds, sampler_seconds, peak_mib) > 0

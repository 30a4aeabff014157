"""Interleaving a pair, from snapshots and in pytest's own process."""

from importlib.util import find_spec

import pytest

from ..helpers import LONG_BUDGET_ARGS, QUICK_ARGS
from .snapshots import requires_snapshots

# The machine's cost per unit of work is shared memory, so snapshots see its later changes too.
SLOWING_MACHINE = """
    import mmap
    machine = mmap.mmap(-1, 1)
    machine[0] = 1
    def work(units): consume_energy(units * machine[0])
"""
PAIR = """
    def test_base(rcti): {baseline}; rcti.robustness = 0.5
    {decorator}
    @pytest.mark.rcti(baseline="test_base", {marker})
    def test_robust(rcti): {robust}; rcti.robustness = 0.75
"""
IN_PROCESS = 'interleave="in-process"'


def write_pair(
    suite, robust, baseline="rcti(consume_energy, 1)", marker="", header="", decorator=""
):
    source = PAIR.format(robust=robust, baseline=baseline, marker=marker, decorator=decorator)
    suite.write(header + source)


@requires_snapshots
@pytest.mark.parametrize(("marker", "change"), [("", 2), ("interleave=False", 5)])
@pytest.mark.parametrize("fixture", ["rcti", "benchmark"])
def test_slowdown_between_tests_cancels(suite, fixture, marker, change):
    suite.write(f"""{SLOWING_MACHINE}
    def test_base({fixture}):
        {fixture}(work, 10)
        {fixture}.extra_info["robustness"] = 0.5
        machine[0] = 2

    @pytest.mark.rcti(baseline="test_base", {marker})
    def test_robust({fixture}):
        {fixture}(work, 30)
        {fixture}.extra_info["robustness"] = 0.75
    """)
    (row,) = suite.run(*LONG_BUDGET_ARGS).rows
    assert (row["carbon_change"], row["carbon_interval"]) == (change, [change, change])
    assert (row["baseline_joules"], row["joules"]) == (10, 10 + 10 * change)
    assert row["in_turns"] == (not marker) == (row["why_not_in_turns"] is None)


@requires_snapshots
@pytest.mark.parametrize(
    "flags",
    [
        ["-x"],
        ["-Werror"],
        ["-s"],
        ["-p", "xdist.plugin", "-n2"],
        ["-p", "pytest_rerunfailures", "--reruns=1"],
        ["-p", "pytest_timeout", "--timeout=60", "--timeout-method=thread", "-Werror"],
        ["-p", "pytest_django.plugin"],
        ["-p", "pytest_cov.plugin", "--cov=exact"],
    ],
    ids=" ".join,
)
def test_snapshot_keeps_patches_environment_and_directory(suite, flags):
    suite.write("""
        import os
        from unittest import mock
        def get_cost(): raise AssertionError("the real one")
        def predict():
            factor = 10 if os.environ.get("DEFENCE") else 1
            consume_energy(get_cost() * factor * len(os.path.basename(os.getcwd())))

        @pytest.fixture(autouse=True)
        def directory(tmp_path, monkeypatch):
            (tmp_path / "x").mkdir()
            monkeypatch.chdir(tmp_path / "x")

        def test_base(rcti):
            with mock.patch(__name__ + ".get_cost", lambda: 10): rcti(predict)
            rcti.robustness = 0.5

        @pytest.mark.rcti(baseline="test_base", fail_above=2)
        def test_robust(rcti, monkeypatch):
            monkeypatch.setenv("DEFENCE", "1")
            monkeypatch.setattr(__name__ + ".get_cost", lambda: 10)
            rcti(predict)
            rcti.robustness = 0.8
    """)
    result = suite.run(*LONG_BUDGET_ARGS, *flags, subprocess=True)
    result.assert_outcomes(passed=1, failed=1)
    assert (result.rows[0]["rcti"], result.rows[0]["in_turns"]) == (pytest.approx(15), True)


@requires_snapshots
@pytest.mark.parametrize(
    "body",
    [
        "time.sleep(0.7); rcti(consume_energy, 2)",
        "ThreadPoolExecutor().submit(rcti, consume_energy, 2).result()",
        "rcti(lambda: (consume_energy(2), print('x'), warnings.warn('x'), logging.error('x')))",
        "rcti(lambda: (consume_energy(2), open(__file__).close()))",
        "rcti(lambda: (consume_energy(2), asyncio.run(asyncio.sleep(0))))",
        "rcti(lambda: ThreadPoolExecutor(1).submit(consume_energy, 2).result())",
        "file = open(__file__); rcti(lambda: file.seek(0) or consume_energy(len(file.read(2))))",
    ],
)
def test_harmless_work_stays_interleaved(suite, body):
    header = """
    import asyncio, logging, time, warnings
    from concurrent.futures import ThreadPoolExecutor"""
    write_pair(suite, body, header=header)
    (row,) = suite.run(*LONG_BUDGET_ARGS, subprocess=True).rows
    assert (row["why_not_in_turns"], row["carbon_change"]) == (None, 1)


@requires_snapshots
def test_baseline_in_another_file_is_interleaved_after_its_teardown(suite):
    fixture = """
        @pytest.fixture(scope="module")
        def model():
            weights = [3]
            yield weights
            weights.clear()
    """
    body = "(rcti, model): rcti(lambda: consume_energy(model[0])); rcti.robustness = 1"
    suite.write(f"{fixture}\n        def test_base{body}", name="test_a")
    marker = "@pytest.mark.rcti(baseline='test_a.py::test_base')"
    suite.write(f"{fixture}\n        {marker}\n        def test_robust{body}")
    (row,) = suite.run(*LONG_BUDGET_ARGS).rows
    assert (row["in_turns"], row["carbon_change"]) == (True, 0)


@requires_snapshots
def test_one_baseline_serves_several_pairs_and_a_chain(suite):
    suite.write("""
        def test_base(rcti): rcti(consume_energy, 1); rcti.robustness = 1
        @pytest.mark.rcti(baseline="test_base")
        @pytest.mark.parametrize("joules", [2, 3])
        def test_robust(rcti, joules): rcti(consume_energy, joules); rcti.robustness = 1
        @pytest.mark.rcti(baseline="test_robust", params=dict(joules=2))
        def test_stronger(rcti): rcti(consume_energy, 8); rcti.robustness = 1
    """)
    rows = suite.run(*LONG_BUDGET_ARGS).rows
    assert [(row["in_turns"], row["carbon_change"]) for row in rows] == [(1, 1), (1, 2), (1, 3)]


@requires_snapshots
def test_state_left_by_robust_test_does_not_reach_baseline(suite):
    header = "\n    cost = [10]\n    def work(): consume_energy(cost[0])"
    write_pair(suite, "cost[0] = 20; rcti(work)", "rcti(work)", header=header)
    (row,) = suite.run(*LONG_BUDGET_ARGS).rows
    assert (row["in_turns"], row["carbon_change"]) == (True, 1)


@requires_snapshots
@pytest.mark.parametrize(
    ("costs", "call_count", "tolerance"),
    [("[1] * 20 + [3] * 20", 40, 0.15), ("[1] * 99 + [101]", 500, 0.4), ("[1, 3]", 40, 0.1)],
    ids=["unequal-batches", "rare-expensive-call", "alternating"],
)
def test_uneven_target_reads_its_mean(suite, costs, call_count, tolerance):
    header = f"""
    import itertools, time
    costs = itertools.cycle({costs})
    def work(joules): consume_energy(joules), time.sleep(0.001)"""
    write_pair(suite, "rcti(lambda: work(next(costs)))", "rcti(work, 1)", header=header)
    rounds = f"--benchmark-min-rounds={call_count}"
    (row,) = suite.run("--benchmark-max-time=0.01", rounds, "--rcti-budget=4").rows
    assert row["in_turns"]
    assert row["carbon_change"] == pytest.approx(1, abs=tolerance)


@requires_snapshots
@pytest.mark.parametrize(
    ("decorator", "body", "reason"),
    [
        ("", "rcti.pedantic(consume_energy, (1,))", "uses pedantic"),
        ("@pytest.mark.rcti(interleave=False)", "rcti(consume_energy, 1)", "has interleave=False"),
    ],
)
@pytest.mark.parametrize("side", ["test", "baseline"])
def test_sequential_pair_names_the_responsible_test(suite, side, decorator, body, reason):
    bodies = dict.fromkeys(("test", "baseline"), "rcti(consume_energy, 1)") | {side: body}
    header = f"\n    {decorator}" if side == "baseline" else ""
    decorator = decorator if side == "test" else ""
    write_pair(suite, *bodies.values(), header=header, decorator=decorator)
    result = suite.run(*QUICK_ARGS)
    assert result.rows[0]["why_not_in_turns"].startswith(f"the {side} {reason}")
    assert (result.ret, result.rows[0]["carbon_change"]) == (0, 0)


def test_small_budget_names_one_that_suffices(suite):
    body = "rcti(lambda: (consume_energy(1), time.sleep(0.1)))"
    write_pair(suite, body, body, IN_PROCESS, "\n    import time")
    reason = suite.run(*QUICK_ARGS, "--rcti-budget=0.1").rows[0]["why_not_in_turns"]
    assert reason.startswith("4 samples of each target need")
    option = reason.partition("Set ")[2].partition(",")[0]
    assert suite.run(*QUICK_ARGS, option).rows[0]["in_turns"]


@requires_snapshots
@pytest.mark.parametrize(
    "flags",
    [
        ["-ppytest_timeout", "--timeout=2", "--timeout-method=signal"],
        ["-ppytest_timeout", "--timeout=2", "--timeout-method=thread"],
        ["-ofaulthandler_timeout=2", "-ofaulthandler_exit_on_timeout=true"],
    ],
)
def test_interleaving_does_not_count_against_timeout(suite, flags):
    header = "\n    import random\n    def work(): consume_energy(1 + random.random())"
    slow_call = "rcti(lambda: (work(), __import__('time').sleep(0.011)))"
    write_pair(suite, slow_call, header=header)
    result = suite.run(*QUICK_ARGS, *flags, "--rcti-budget=4", subprocess=True)
    assert (result.ret, result.rows[0]["in_turns"]) == (0, True)


# Each target's energy is a count of the event that a careless snapshot would add or remove.
MEMORY_EVENTS = """
    import gc, itertools, resource, time
    def count_faults(): return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    def measure_faults(function):
        start = count_faults()
        function()
        consume_energy(1000 + count_faults() - start)
    def allocate_temporaries(): [b"x" * 4_000_000 for _ in range(4)]
    def collect(): gc.collect(), consume_energy(1 + (gc.get_freeze_count() < 1000))
"""


@requires_snapshots
@pytest.mark.parametrize(
    "body",
    [
        "batches = itertools.cycle([[bytes(400) for _ in range(4000)] for _ in range(40)]); "
        "rcti(measure_faults, lambda: (sum(map(len, next(batches))), time.sleep(0.002)))",
        "rcti(measure_faults, allocate_temporaries)",
        "rcti(collect)",
    ],
    ids=["copy-on-write", "malloc-trimming", "garbage-collection"],
)
def test_memory_costs_the_same_in_samples_as_in_own_rounds(suite, body):
    write_pair(suite, body, header=MEMORY_EVENTS)
    result = suite.run("--benchmark-max-time=0.5", "--rcti-budget=5", subprocess=True)
    (row,) = result.rows
    assert row["in_turns"]
    assert row["joules"] == pytest.approx(result.measured["test_robust"]["joules"], rel=0.15)


def test_timeout_still_ends_a_slow_teardown(suite):
    header = """
    import time
    @pytest.fixture
    def slow_teardown(): yield; time.sleep(60)"""
    decorator = "@pytest.mark.usefixtures('slow_teardown')"
    write_pair(suite, "rcti(consume_energy, 1)", header=header, decorator=decorator)
    result = suite.run(*QUICK_ARGS, "-p", "pytest_timeout", "--timeout=3", subprocess=True)
    result.assert_outcomes(passed=2, errors=1)


@requires_snapshots
@pytest.mark.parametrize(
    "context",
    [
        "freezegun.freeze_time('2020-01-01')",
        "contextlib.nullcontext(request.getfixturevalue('fs'))",
        "mock.patch('builtins.open', side_effect=AssertionError)",
        "cProfile.Profile()",
    ],
)
def test_real_meter_survives_test_doubles_beside_a_child_process(suite, context):
    suite.use_real_meter()
    suite.write(f"""
        import contextlib, cProfile, freezegun, subprocess, sys
        from unittest import mock

        @pytest.fixture(autouse=True)
        def test_double(request):
            command = [sys.executable, "-c", "print(flush=True); input()"]
            with subprocess.Popen(command, stdin=-1, stdout=-1) as child:
                child.stdout.readline()
                with {context}: yield

        def test_base(rcti): rcti(sum, range(100_000)); rcti.robustness = 1
        @pytest.mark.rcti(baseline="test_base")
        def test_robust(rcti): rcti(sum, range(200_000)); rcti.robustness = 1
    """)
    result = suite.run(
        "--benchmark-max-time=0.2",
        "--rcti-meter=cpu-time",
        "-ppyfakefs.pytest_plugin",
        subprocess=True,
    )
    assert (result.ret, result.rows[0]["why_not_in_turns"]) == (0, None)
    assert result.measured["test_base"]["seconds"] > 0
    assert ("a profiler is on" in result.text) == ("cProfile" in context)


@pytest.mark.parametrize("marker", [pytest.param("", marks=requires_snapshots), IN_PROCESS])
def test_profiler_is_paused_in_rounds_and_samples(suite, marker):
    header = """
    import sys
    def work(): consume_energy(2 if sys.getprofile() else 1)
    @pytest.fixture(autouse=True, scope="module")
    def profiler(): sys.setprofile(lambda *event: None); yield; sys.setprofile(None)"""
    write_pair(suite, "rcti(work)", marker=marker, header=header)
    (row,) = suite.run(*LONG_BUDGET_ARGS, subprocess=True).rows
    assert (row["in_turns"], row["carbon_change"]) == (True, 0)


@requires_snapshots
@pytest.mark.skipif(not find_spec("torch"), reason="torch is not installed")
def test_threaded_torch_and_scikit_learn_run_in_snapshots(suite):
    suite.write("""
        import torch
        from sklearn.cluster import KMeans
        torch.set_num_threads(2)
        points = torch.rand(2000, 64)
        clusters = KMeans(8, n_init=1, max_iter=2).fit(points.numpy())
        def predict():
            points.exp().sum(), clusters.predict(points.numpy())
            consume_energy(torch.get_num_threads() + torch.is_grad_enabled())

        def test_base(rcti):
            with torch.no_grad(): rcti(predict)
            rcti.robustness = 1
        @pytest.mark.rcti(baseline="test_base")
        def test_robust(rcti): rcti(predict); rcti.robustness = 1
    """)
    (row,) = suite.run(*LONG_BUDGET_ARGS, "-Werror", subprocess=True).rows
    assert (row["why_not_in_turns"], row["carbon_change"]) == (None, 0.5)


@pytest.mark.parametrize(("drift", "has_class"), [("10%", False), ("150%", True)])
def test_in_process_ratio_beyond_drift_gives_no_class(suite, drift, has_class):
    write_pair(suite, "machine[0] = 2; rcti(work, 1)", "rcti(work, 1)", IN_PROCESS, SLOWING_MACHINE)
    result = suite.run(*LONG_BUDGET_ARGS, f"--rcti-drift={drift}")
    assert (result.ret, bool(result.rows[0]["eco_class"])) == (0, has_class)
    assert ("differ by more than the drift of 10%" in result.text) != has_class
    assert (
        suite.run(*LONG_BUDGET_ARGS, f"--rcti-drift={drift}", "--rcti-fail-above=9").ret
        != has_class
    )


def test_in_process_exception_gives_sequential_pair(suite):
    baseline = "costs = [1]; rcti(lambda: consume_energy(costs[0])); costs.clear()"
    write_pair(suite, "rcti(consume_energy, 2)", baseline, IN_PROCESS)
    result = suite.run(*LONG_BUDGET_ARGS)
    assert (result.ret, result.rows[0]["carbon_change"]) == (0, 1)
    assert result.rows[0]["why_not_in_turns"].startswith("the baseline raised IndexError")


def test_in_process_samples_leave_output_and_random_state_unchanged(suite):
    header = """
    import random
    def work(): consume_energy(1), random.random(), print("from the " + "target")"""
    write_pair(suite, "rcti(work); random.seed(0)", "rcti(work)", IN_PROCESS, header)
    suite.write("import random\ndef test_later(): assert random.random() > 0.8444", name="test_z")
    result = suite.run(*LONG_BUDGET_ARGS)
    assert (result.ret, result.rows[0]["in_turns"]) == (0, True)
    assert "from the target" not in result.text


@pytest.mark.parametrize("marker", ["", IN_PROCESS])
def test_gpu_is_interleaved_only_in_process(suite, marker):
    suite.pytester.makeconftest("""
        from tests.meters.fakes import FakeGpu, FakeNvml
        gpu = FakeGpu("GPU-used")
        FakeNvml(FakeGpu("GPU-idle"), gpu).install()
    """)
    calls = "rcti(gpu.run_workload, 0.25, 300)", "rcti(gpu.run_workload, 0.25, 150)"
    write_pair(suite, *calls, marker, "\n    from conftest import gpu")
    result = suite.run("--rcti-meter=nvml", "--rcti-budget=4", "--rcti-drift=30%")
    (row,) = result.rows
    assert [device["name"] for device in result.measured["test_base"]["devices"]] == ["gpu1"]
    if marker:
        assert (row["in_turns"], row["carbon_change"] + 1) == (True, pytest.approx(2, rel=0.03))
    else:
        assert "GPU" in row["why_not_in_turns"]
        assert IN_PROCESS in row["why_not_in_turns"]

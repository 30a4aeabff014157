import itertools

import pytest

XDIST = ("-p", "xdist.plugin", "-n2")
SWEEP = """
    import os, time

    def run_and_log(rcti, joules, score):
        start = time.time()
        run(rcti, joules, score)
        time.sleep(0.05)
        with open("intervals", "a") as file:
            print(start, time.time(), os.environ.get("PYTEST_XDIST_WORKER"), file=file)

    class TestSweep:
        @pytest.mark.rcti(baseline="test_base", fail_above=3)
        @pytest.mark.parametrize("n", range(1, 7))
        def test_robust(self, rcti, n): run_and_log(rcti, 10 + 10 * n, 2)

    grouped = pytest.param(1, marks=pytest.mark.xdist_group("user"))
    @pytest.mark.parametrize("n", [grouped, 2, 3, 4, 5, 6])
    def test_base(rcti, n): run_and_log(rcti, 10, 1)
"""


@pytest.mark.parametrize("mode", ["load", "loadscope", "worksteal"])
def test_workers_match_serial_run_and_never_measure_concurrently(suite, mode):
    suite.write(SWEEP)
    serial = suite.run("-p", "xdist.plugin")
    (suite.path / "intervals").unlink()
    distributed = suite.run(*XDIST, f"--dist={mode}", subprocess=True)
    assert (distributed.ret, distributed.rows) == (serial.ret, serial.rows)
    distributed.assert_outcomes(passed=9, failed=3)
    assert "automatically disabled" not in distributed.text
    intervals = sorted(line.split() for line in (suite.path / "intervals").read_text().splitlines())
    assert all(
        float(earlier[1]) <= float(later[0]) for earlier, later in itertools.pairwise(intervals)
    )
    assert len({interval[2] for interval in intervals}) == (1 if mode == "loadscope" else 2)


def test_workers_with_separate_meters_measure_concurrently(suite):
    suite.write("""
        import os, pathlib, time
        Meter.resources = [os.environ["PYTEST_XDIST_WORKER"]]

        @pytest.mark.parametrize("n", [0, 1])
        def test_rendezvous(rcti, n):
            pathlib.Path(str(n)).touch()
            deadline = time.time() + 30
            while not os.path.exists(str(1 - n)):
                assert time.time() < deadline
                time.sleep(0.01)
            run(rcti, 1, 1)
    """)
    suite.run(*XDIST, subprocess=True).assert_outcomes(passed=2)


@pytest.mark.parametrize("crashing", ["base", "robust"])
def test_pair_on_crashed_worker_is_not_compared(suite, crashing):
    suite.write(f"""
        import os
        def test_base(rcti): run(rcti, 10, 1); {crashing == "base"} and os._exit(1)
        @pytest.mark.rcti(baseline="test_base")
        def test_robust(rcti): run(rcti, 10, 1); {crashing == "robust"} and os._exit(1)
    """)
    result = suite.run(*XDIST, subprocess=True)
    result.assert_outcomes(passed=1, failed=1)
    assert result.json["broken"] == [f"test_it.py::test_{crashing}"]
    assert "@rcti" not in result.text
    assert "did not finish" in result.rows[0]["reason"]


def test_references_and_usage_errors_work_on_workers(suite):
    suite.pair()
    assert suite.run(*XDIST, "--rcti-save=ref.json", subprocess=True).ret == 0
    source = suite.path / "test_it.py"
    source.write_text(source.read_text().replace("test_robust", "test_renamed"))
    assert (
        "deleted or renamed" in suite.run(*XDIST, "--rcti-compare=ref.json", subprocess=True).text
    )
    suite.pair(marker="fail_abov=1")
    assert suite.run(*XDIST, subprocess=True).ret == 4


@pytest.mark.parametrize("paired", [True, False])
def test_xdist_scheduler_is_replaced_only_for_pairs(suite, paired):
    suite.pair() if paired else suite.write("def test_plain(): pass")
    result = suite.run(*XDIST, "-v", "-p", "no:tmpdir", subprocess=True)
    assert result.ret == 0
    assert ("group scheduling replaces xdist's LoadScheduling" in result.text) == paired
    assert ("scheduling tests via LoadScheduling" in result.text) != paired

"""A differential test: a suite behaves the same with and without an rcti flag."""

import re
import shutil
import textwrap
from xml.etree import ElementTree

import pytest

from ..helpers import LONG_BUDGET_ARGS, QUICK_ARGS
from .snapshots import list_processes_in, requires_snapshots

pytestmark = requires_snapshots

# Every hook call of every test, and whatever the suite logs, goes to output/events.
CONFTEST = """
import exact
def pytest_rcti_make_meter(config): return exact.Meter()
def pytest_runtest_setup(item): exact.log("setup", item.name)
def pytest_runtest_call(item): exact.log("call", item.name)
def pytest_runtest_teardown(item): exact.log("teardown", item.name)
def pytest_runtest_makereport(item, call): exact.log("report", item.name, call.when)
def pytest_fixture_setup(fixturedef): exact.log("fixture", fixturedef.argname)
"""
LOG = """
import pathlib
OUTPUT = pathlib.Path("output").resolve()
def log(*values):
    with open(OUTPUT / "events", "a") as file: print(*values, file=file)
"""
HEADER = """
import logging, os, random, sqlite3, subprocess, threading, time, unittest, warnings
from exact import OUTPUT, log
pair = pytest.mark.rcti(baseline="test_it", params=dict(joules=1))
cases = pytest.mark.parametrize("joules", [1, 2])
def predict(rcti, joules):
    rcti(consume_energy, joules)
    rcti.extra_info["robustness"] = 0.5
"""
SUITES = {
    "fixtures-of-every-scope": """
        def create_fixture(scope):
            def fixture(): log("up", scope); yield; log("down", scope); print("down", scope)
            return pytest.fixture(scope=scope, autouse=True, name=f"in_{scope}")(fixture)
        first, second, third, fourth = map(create_fixture, "function class module session".split())
        @pair
        @cases
        def test_it(rcti, joules): log("before"); predict(rcti, joules); log("after")
    """,
    "files-database-and-subprocess": """
        @pair
        @cases
        def test_it(rcti, joules):
            database = sqlite3.connect(OUTPUT.parent / "runs.db", autocommit=True)
            database.execute("create table if not exists runs(joules, score)")
            database.execute("insert into runs values (?, null)", (joules,))
            subprocess.run(f"echo started > output/{joules}.txt", shell=True)
            with open(OUTPUT / "results.csv", "a") as results:
                results.write("buffered,")
                predict(rcti, joules)
                results.write("finished")
            database.execute("update runs set score = 1 where joules = ?", (joules,))
            subprocess.run(f"echo finished >> output/{joules}.txt", shell=True)
            log(database.execute("select * from runs").fetchall())
            if joules == 2: database.execute("drop table runs")
            database.close()
    """,
    "lock-and-server": """
        lock, servers = threading.Lock(), []
        @pair
        @cases
        def test_it(rcti, joules):
            assert lock.acquire(timeout=5)
            servers.append(server := subprocess.Popen(["cat"], stdin=subprocess.PIPE))
            predict(rcti, joules)
            server.communicate(timeout=20)  # Needs every copy of its input pipe to be closed.
            lock.release()
        def test_later():
            log([server.poll() for server in servers], threading.active_count())
            with pytest.raises(ChildProcessError): os.wait()
    """,
    "locked-memory-map": """
        import fcntl, mmap
        @pair
        @cases
        def test_it(rcti, joules):
            (OUTPUT / "data").write_text("data")
            with open(OUTPUT / "data", "r+") as file, mmap.mmap(file.fileno(), 0):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                predict(rcti, joules)
    """,
    "process-state": """
        generator, weights, descriptors = random.Random(0), [0], []
        random.seed(0)
        @pair
        @cases
        def test_it(rcti, joules, tmp_path):
            descriptors.append(len(os.listdir("/proc/self/fd")))
            os.chdir(tmp_path)
            os.environ["DEFENCE"], weights[0] = "on", weights[0] + 1
            log(generator.random(), random.random())
            predict(rcti, joules)
            os.chdir(OUTPUT.parent)
            del os.environ["DEFENCE"]
        def test_later():
            log(os.getcwd(), "DEFENCE" in os.environ, weights, generator.random(), random.random())
            log(len(os.listdir("/proc/self/fd")) - descriptors[0])
    """,
    "output-warnings-and-properties": """
        @pair
        @cases
        def test_it(rcti, joules, record_property, record_testsuite_property, caplog):
            print("output"), warnings.warn("warning"), logging.error("record")
            record_property("property", joules), record_testsuite_property("suite", joules)
            predict(rcti, joules)
            log(caplog.messages)
    """,
    "number-of-slow-calls": """
        calls = []
        @pair
        @cases
        def test_it(rcti, joules):
            log(rcti(lambda: calls.append(consume_energy(joules)) or time.sleep(0.1) or len(calls)))
            rcti.robustness = 1
            log(len(rcti.stats.stats.data))
    """,
    "html-extras": """
        @pair
        @cases
        def test_it(rcti, joules, extras):
            predict(rcti, joules)
            extras.append(__import__("pytest_html").extras.html(f"<p>attachment-{joules}</p>"))
    """,
    "unittest": """
        class TestModel(unittest.TestCase):
            @pytest.fixture(autouse=True)
            def bind(self, benchmark): self.benchmark = benchmark
            def setUp(self): log("setUp")
            def tearDown(self): log("tearDown")
            def test_base(self): predict(self.benchmark, 1)
            @pytest.mark.rcti(baseline="test_base")
            def test_passes(self): predict(self.benchmark, 2)
            @pytest.mark.rcti(baseline="test_base")
            def test_fails(self): predict(self.benchmark, 2); self.assertEqual(1, 2)
            @pytest.mark.rcti(baseline="test_base")
            def test_fails_without_score(self): self.fail("early")
            @pytest.mark.rcti(baseline="test_base")
            def test_skips(self): predict(self.benchmark, 2); self.skipTest("late")
            @pytest.mark.rcti(baseline="test_base")
            @unittest.expectedFailure
            def test_fails_as_expected(self): predict(self.benchmark, 2); self.fail()
    """,
    "every-outcome": """
        @pytest.fixture
        def failing_teardown(): yield; raise RuntimeError("in teardown")
        @pytest.mark.rcti(baseline="test_it", params=dict(ending="pass"))
        @pytest.mark.parametrize("ending", [
            "pass", "assert False", "pytest.skip()", "pytest.xfail()",
            "request.getfixturevalue('failing_teardown')",
            pytest.param("1", marks=pytest.mark.xfail(strict=True)),
            "with request.getfixturevalue('subtests').test(): assert False",
            "with request.getfixturevalue('subtests').test(): pytest.skip()",
        ])
        def test_it(rcti, request, ending): predict(rcti, 1); exec(ending)
    """,
    "reruns": """
        failures = dict.fromkeys([1, 2], True)
        @pair
        @cases
        @pytest.mark.flaky(reruns=1)
        def test_it(rcti, joules): predict(rcti, joules); assert not failures.pop(joules, False)
    """,
}
PLUGINS = "pytest_metadata.plugin", "pytest_html.plugin", "pytest_html.fixtures"


@pytest.fixture(autouse=True)
def event_log(suite):
    with (suite.path / "exact.py").open("a") as file:
        file.write(LOG)


def observe_run(suite, *flags):
    """Return all that another program could see of a run, apart from the plugin's own results."""
    output = suite.path / "output"
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    result = suite.pytester.runpytest_subprocess(
        *(f"-p{plugin}" for plugin in (*PLUGINS, "pytest_rerunfailures")),
        *("--junitxml=junit.xml", "-ojunit_family=xunit1", "-ojunit_logging=all"),
        *("--html=report.html", *QUICK_ARGS, *flags),
    )
    junit = [
        (
            element.tag,
            element.get("name"),
            element.get("message"),
            element.get("value"),
            element.tag == "system-out" and element.text,
        )
        for element in ElementTree.parse(suite.path / "junit.xml").iter()
        if element.tag != "properties" and not element.get("name", "").startswith("rcti_")
    ]
    return {
        "exit code": result.ret,
        "outcomes": result.parseoutcomes(),
        "files": {path.name: path.read_text() for path in output.iterdir()},
        "junit": junit,
        "html extras": re.findall(r"attachment-\d", (suite.path / "report.html").read_text()),
        "processes": list_processes_in(suite.path),
    }


@pytest.mark.parametrize("name", SUITES)
def test_rcti_flag_changes_nothing_observable(suite, name):
    suite.pytester.makeconftest(CONFTEST)
    suite.write(HEADER + textwrap.dedent(SUITES[name]))
    expected = observe_run(suite)
    assert expected["outcomes"]["passed"] >= 2
    assert observe_run(suite, "--rcti-json=run.json") == expected
    assert '"in_turns": true' in (suite.path / "run.json").read_text()


@pytest.mark.parametrize("failing_test", ["test_base", "test_robust"])
def test_failed_unittest_case_has_no_class_and_saves_no_reference(suite, failing_test):
    suite.write(
        HEADER
        + textwrap.dedent(f"""
        class TestModel(unittest.TestCase):
            @pytest.fixture(autouse=True)
            def bind(self, benchmark): self.benchmark = benchmark
            def tearDown(self): self.assertNotEqual(self._testMethodName, {failing_test!r})
            def test_base(self): predict(self.benchmark, 1)
            @pytest.mark.rcti(baseline="test_base")
            def test_robust(self): predict(self.benchmark, 2)
    """)
    )
    result = suite.run(*LONG_BUDGET_ARGS, "--rcti-save=reference.json")
    result.assert_outcomes(passed=1, failed=1)
    assert result.rows[0]["eco_class"] is None
    assert not (suite.path / "reference.json").exists()

"""A snapshot changes nothing outside itself, fails safely, and does not outlive the run."""

import json
import signal
import subprocess
import sys

import pytest

from ..helpers import LONG_BUDGET_ARGS
from .snapshots import list_processes_in, requires_snapshots, wait_until

pytestmark = requires_snapshots

# `action` runs only in the snapshot, so any change that it makes is the snapshot's.
SUITE = """
    import contextlib, ctypes, fcntl, mmap, os, pathlib, signal, socket, sqlite3, subprocess, time
    import concurrent.futures, multiprocessing, stat, tempfile

    data = pathlib.Path("state/data")
    data.parent.mkdir()
    data.write_text("original")
    log, updatable, readable = open(data, "a"), open(data, "r+"), open(data, "rb", 0)
    mapped, mapped_anonymously = mmap.mmap(updatable.fileno(), 0), mmap.mmap(-1, 1)
    database = sqlite3.connect("state/database", autocommit=True)
    database.execute("create table runs(score)")
    sender, receiver = socket.socketpair()
    server = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    server.bind("state/socket")
    lock = multiprocessing.get_context("fork").Lock()
    pool = concurrent.futures.ThreadPoolExecutor(1)
    pool.submit(int).result()
    PYTEST_PID, signals = os.getpid(), []
    signal.signal(signal.SIGUSR1, lambda *_: signals.append(1))
    {setup}

    def predict():
        consume_energy(2)
        if os.getpid() != PYTEST_PID:
            with contextlib.suppress({suppressed}): {action}

    def observe_state():
        files = sorted(
            (path.name, path.stat().st_ctime_ns, path.is_file() and path.read_bytes())
            for path in data.parent.iterdir()
        )
        has_message = bool(__import__("select").select([receiver, server], [], [], 0)[0])
        process_state = len(signals), os.sched_getaffinity(0), mapped_anonymously[0]
        return files, has_message, readable.tell(), lock._semlock._get_value(), process_state

    initial_state = observe_state()

    def test_base(rcti): rcti(consume_energy, 1); rcti.robustness = 1
    @pytest.mark.rcti(baseline="test_base")
    def test_robust(rcti): rcti(predict); rcti.robustness = 1
    def test_state_is_unchanged(): assert observe_state() == initial_state
"""
FORBIDDEN_CALL = "wrote to a file, or used a socket, a lock or a subprocess, in its snapshot (at "


def run_in_snapshot(suite, action, suppressed="Exception", setup=""):
    suite.write(SUITE.format(action=action, suppressed=suppressed, setup=setup))
    result = suite.run(*LONG_BUDGET_ARGS, subprocess=True)
    result.assert_outcomes(passed=3)
    assert result.rows[0]["carbon_change"] == 1
    assert not list_processes_in(suite.path)
    return result.rows[0]["why_not_in_turns"]


@pytest.mark.parametrize(
    "action",
    [
        "data.write_text('changed')",
        "data.unlink()",
        "data.chmod(0o600), os.utime(data)",
        "os.fchmod(readable.fileno(), 0o600)",
        "os.truncate(data, 0)",
        "tempfile.mkdtemp(dir='state')",
        "ctypes.CDLL(None).fopen(b'state/data', b'w')",
        "updatable.write('changed'), updatable.flush()",
        "database.execute('insert into runs values (1)')",
        "fcntl.flock(readable, fcntl.LOCK_EX)",
        "sender.send(b'x')",
        "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', 'state/socket')",
        "socket.socket(socket.AF_UNIX).connect('state/socket')",
        "subprocess.run(['touch', 'state/new'])",
        "subprocess.run(['touch', 'state/new'], preexec_fn=int)",
        "os.system('touch state/new')",
        "os.kill(PYTEST_PID, signal.SIGUSR1)",
    ],
)
def test_side_effect_is_blocked_even_if_the_target_catches_errors(suite, action):
    reason = run_in_snapshot(suite, action)
    assert reason.startswith(f"the test {FORBIDDEN_CALL}")
    assert reason.endswith('set interleave="in-process" on the rcti marker')


@pytest.mark.parametrize(
    "action",
    [
        "log.write('x'), log.flush()",
        "readable.read(1)",
        "lock.acquire(False)",
        "database.execute('select * from runs').fetchall()",
        "os.sched_setaffinity(PYTEST_PID, {min(os.sched_getaffinity(0))})",
    ],
)
def test_harmless_action_is_private_to_the_snapshot(suite, action):
    assert run_in_snapshot(suite, action, suppressed="") is None


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        ("mapped[0] = 0", "crashed, or wrote to shared memory"),
        ("mapped_anonymously[0] = 1", "crashed, or wrote to shared memory"),
        ("os.read(receiver.fileno(), 1)", "uses an event loop, a connection or a modified file"),
        ("1 / 0", "raised ZeroDivisionError (division by zero) in its snapshot"),
        ("pytest.skip('now')", "raised Skipped (now)"),
        ("raise SystemExit", "raised SystemExit"),
        ("os._exit(0)", "lost its snapshot"),
        ("pool.submit(int).result()", "did not return within 3 s"),
        ("signal.pthread_sigmask(0, signal.valid_signals()), time.sleep(99)", "did not return"),
        ("consume_energy(5)", "cost 7 J per call in its samples and 2 J in its own rounds"),
        ("consume_energy(-2)", "has an invalid sample (the meter read 0 J)"),
    ],
)
def test_failure_in_snapshot_gives_sequential_pair(suite, action, reason):
    assert run_in_snapshot(suite, action, suppressed="").startswith(f"the test {reason}")


def test_at_fork_handler_runs_inside_the_sandbox(suite):
    setup = "os.register_at_fork(after_in_child=lambda: data.write_text('changed'))"
    assert FORBIDDEN_CALL in run_in_snapshot(suite, "pass", setup=setup)


@pytest.mark.parametrize(
    ("read", "reason"),
    [
        ("path.read_text()", "has changed since its metered call"),
        ("max(name.read_text() for name in path.parent.glob('*'))", "has changed since"),
        ("file.seek(0) or file.read()", "a modified file"),
    ],
)
def test_file_overwritten_after_snapshot_does_not_hide_a_cost(suite, read, reason):
    suite.write(f"""
        import pathlib
        path = pathlib.Path("model/cost")

        @pytest.mark.rcti(baseline="test_it", params=dict(joules=1))
        @pytest.mark.parametrize("joules", [1, 2])
        def test_it(rcti, joules):
            path.parent.mkdir(exist_ok=True)
            path.write_text(str(joules))
            with path.open() as file: rcti(lambda: consume_energy(int({read})))
            rcti.robustness = 1
    """)
    (row,) = suite.run(*LONG_BUDGET_ARGS).rows
    assert row["carbon_change"] == 1
    assert reason in row["why_not_in_turns"]


@pytest.mark.parametrize(
    ("patch", "reason"),
    [
        ("factory.is_landlock_available = lambda: False", "needs Linux with Landlock"),
        ("factory.MAX_LIVE_SNAPSHOTS = 1", "baselines are waiting"),
        ("linux._read_field = lambda path, name: 2**20 * (1 + ('self' in path))", "GB of memory"),
        ("linux.Forker.fork = lambda _: os.close(-1)", "Bad file descriptor"),
    ],
)
def test_unavailable_snapshot_gives_sequential_pair(suite, patch, reason):
    setup = f"from pytest_rcti.measurement.snapshot import factory, linux; {patch}"
    assert reason in run_in_snapshot(suite, "pass", setup=setup)


def test_baseline_snapshot_is_released_after_its_last_pair(suite):
    suite.write("""
        import json, os, pathlib, psutil
        from tests.plugin.snapshots import list_processes_in
        counts = []

        @pytest.fixture(autouse=True)
        def count_snapshots():
            groups = {os.getpgid(process.pid) for process in list_processes_in(os.getcwd())}
            counts.append((len(groups - {os.getpgid(0)}), len(psutil.Process().children())))

        def test_base(rcti): rcti(consume_energy, 1); rcti.robustness = 1
        @pytest.mark.rcti(baseline="test_base")
        @pytest.mark.parametrize("passes", [True, False])
        def test_robust(rcti, passes): rcti(consume_energy, 1); rcti.robustness = 1; assert passes
        def test_later(): pathlib.Path("counts").write_text(json.dumps(counts))
    """)
    suite.run(*LONG_BUDGET_ARGS).assert_outcomes(passed=3, failed=1)
    counts = json.loads((suite.path / "counts").read_text())
    assert [snapshot_count for snapshot_count, _ in counts] == [0, 1, 1, 0]
    assert len({child_count for _, child_count in counts}) == 1


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_no_snapshot_survives_a_killed_run(suite, signal_number):
    suite.write("""
        import os, pathlib, time
        PYTEST_PID = os.getpid()
        def predict():
            consume_energy(1)
            while os.getpid() != PYTEST_PID: pass

        def test_base(rcti): rcti(consume_energy, 1); rcti.robustness = 1
        @pytest.mark.rcti(baseline="test_base")
        def test_robust(rcti):
            rcti(predict)
            rcti.robustness = 1
            pathlib.Path("ready").touch()
    """)
    command = [sys.executable, "-m", "pytest", "--rcti-report", *LONG_BUDGET_ARGS]
    with subprocess.Popen(command, cwd=suite.path, stdout=subprocess.DEVNULL) as process:
        wait_until((suite.path / "ready").exists)
        # pytest, two supervisors and two workers, and the fork in which the target now spins.
        wait_until(lambda: len(list_processes_in(suite.path)) >= 6)
        process.send_signal(signal_number)
    wait_until(lambda: not list_processes_in(suite.path))

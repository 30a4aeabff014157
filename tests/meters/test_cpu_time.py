import subprocess
import sys
import threading
import time

import pytest

from pytest_rcti.meters.cpu_clock import CpuClock
from pytest_rcti.meters.processor import estimate_watts_per_thread, parse_cpuinfo

# It uses 0.3 CPU seconds for each line that it is sent.
WORKER = """
import sys, time
print(flush=True)
for line in sys.stdin:
    end = time.process_time() + 0.3
    while time.process_time() < end: pass
    print(flush=True)
"""
WRAPPER = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {WORKER!r}])"


def measure_seconds(clock, action):
    before = clock.read_seconds()
    action()
    return clock.read_seconds() - before


def test_threads_count_and_sleep_does_not():
    def spin():
        while time.thread_time() < 0.3:
            pass

    thread, clock = threading.Thread(target=spin), CpuClock()
    assert measure_seconds(clock, lambda: (thread.start(), thread.join())) == pytest.approx(
        0.3, abs=0.1
    )
    assert measure_seconds(clock, lambda: time.sleep(0.3)) < 0.1


@pytest.mark.parametrize("program", [WORKER, WRAPPER], ids=["child", "grandchild"])
def test_live_worker_is_counted_once(program):
    clock, pipes = CpuClock(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], bufsize=0, **pipes) as worker:
        worker.stdout.readline()
        working = measure_seconds(
            clock, lambda: (worker.stdin.write(b"\n"), worker.stdout.readline())
        )
        assert working == pytest.approx(0.3, abs=0.1)
        assert 0 <= measure_seconds(clock, worker.communicate) < 0.15


@pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps no total of finished children")
def test_child_that_exits_inside_window_is_counted():
    command = [sys.executable, "-c", WORKER]
    assert (
        measure_seconds(CpuClock(), lambda: subprocess.run(command, input=b"\n", check=True)) >= 0.3
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of a child's own children")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_worker_is_counted_once_for_every_start_method(processes):
    busy_loop = "import time\nwhile time.process_time() < 1: pass"

    def work():
        worker = processes.Process(target=exec, args=[busy_loop, {}])
        worker.start()
        worker.join()

    work()  # The first one may start a server.
    assert measure_seconds(CpuClock(), work) == pytest.approx(1.2, abs=0.25)


@pytest.mark.parametrize(
    ("name", "flags", "threads", "sockets", "watts"),
    [
        ("AMD EPYC 7763 64-Core Processor", "hypervisor", 4, 1, 280 / 128),
        ("AMD EPYC 7763 64-Core Processor", "", 256, 2, 280 / 128),
        ("Intel(R) Core(TM) i7-8700 CPU @ 3.20GHz", "", 12, 1, 65 / 12),
        ("11th Gen Intel(R) Core(TM) i7-1185G7 @ 3.00GHz", "", 8, 1, 28 / 8),
        ("Intel(R) Xeon(R) Platinum 8370C CPU @ 2.80GHz", "hypervisor", 2, 1, 4),
        ("Never Made 9000", "", 8, 1, 4),
    ],
)
def test_watts_are_divided_by_hardware_threads(name, flags, threads, sockets, watts):
    listing = "".join(
        f"processor\t: {i}\nmodel name\t: {name}\nphysical id\t: {i % sockets}\nflags: {flags}\n"
        for i in range(threads)
    )
    assert estimate_watts_per_thread(parse_cpuinfo(listing)) == pytest.approx(watts)


@pytest.mark.parametrize(
    ("name", "added"),
    [
        ("AMD EPYC", " (family 25, model 17)"),
        ("Intel(R) Xeon(R) Processor @ 2.80GHz", " (family 25, model 17)"),
        ("AMD EPYC 7763 64-Core Processor", ""),
    ],
)
def test_generic_virtual_cpu_name_includes_generation(name, added):
    listing = f"cpu family\t: 25\nmodel\t\t: 17\nmodel name\t: {name}\nflags\t: hypervisor\n"
    assert parse_cpuinfo(listing).name == name + added

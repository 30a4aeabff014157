"""How a pytest run handles synchronization and meter errors."""

import sys
import time
from types import SimpleNamespace


def install_fake_torch(monkeypatch, synchronize=lambda device: None, **attributes):
    cuda = SimpleNamespace(
        is_initialized=lambda: True, device_count=lambda: 1, synchronize=synchronize
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda, **attributes))


def test_queued_work_is_included_in_energy_and_time(suite, monkeypatch):
    queue = []

    def synchronize(device):
        while queue:
            sys.modules["exact"].consume_energy(queue.pop())
            time.sleep(0.02)

    install_fake_torch(monkeypatch, synchronize, queue=queue)
    suite.write("""
        from torch import queue
        def test_it(rcti):
            rcti.pedantic(lambda: queue.append(5), setup=lambda: queue.append(99), rounds=2)
            assert rcti.stats.stats.min >= 0.02
    """)
    result = suite.run()
    assert (result.ret, result.measured["test_it"]["joules"]) == (0, 5)


def test_unsupported_accelerator_fails_gate(suite, monkeypatch):
    install_fake_torch(monkeypatch)
    suite.use_real_meter()
    suite.pair(marker="fail_above=99")
    result = suite.run("--rcti-meter=cpu-time")
    assert (result.ret, result.rows[0]["eco_class"]) == (1, None)
    assert "an NVIDIA GPU" in result.rows[0]["reason"]


def test_constant_counter_invalidates_measurement(suite):
    suite.pytester.makeconftest("""
        from tests.meters.fakes import FakeGpu, FakeNvml
        gpu = FakeGpu()
        gpu.read_counter_joules = lambda: 1000
        FakeNvml(gpu).install()
    """)
    suite.write("""
        from conftest import gpu
        def test_it(rcti): rcti.pedantic(gpu.run_workload, (1.01,))
    """)
    assert suite.run().measured["test_it"]["reason"] == "gpu0 read 0 J"

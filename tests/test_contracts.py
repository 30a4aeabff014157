"""The private names of pytest-benchmark and pytest-xdist that the adapters use."""

import inspect

import pytest
from xdist.dsession import DSession
from xdist.remote import WorkerInteractor
from xdist.scheduler import LoadGroupScheduling, LoadScheduling, WorkStealingScheduling


def test_benchmark_fixture_times_rounds_through_runner_and_stats(benchmark):
    if benchmark.disabled:
        pytest.skip("benchmarks are disabled")
    assert benchmark._make_runner(abs, (-1,), {})(None)[1] == 1
    assert isinstance(benchmark._make_runner(abs, (-1,), {})(range(2)), float)
    assert benchmark._min_time > 0
    assert not benchmark._warmup
    options = {}
    benchmark._raw_pedantic = lambda target, **arguments: options.update(arguments)
    benchmark.pedantic(abs)
    names = {"args", "kwargs", "setup", "teardown", "rounds", "warmup_rounds", "iterations"}
    assert options.keys() == names
    assert "self._raw(" in inspect.getsource(type(benchmark).__call__)
    assert all(name in inspect.getsource(benchmark._raw) for name in ("_make_stats", ".update("))


def test_calibration_starts_with_one_call(benchmark):
    requested_loops = []
    benchmark.pedantic(int)
    benchmark._calibrate_timer(lambda loops: requested_loops.append(loops) or 1.0)
    assert requested_loops == [range(1)]


@pytest.mark.parametrize("scheduler", [LoadScheduling, WorkStealingScheduling, LoadGroupScheduling])
def test_xdist_passes_groups_to_every_scheduler(scheduler):
    inspect.signature(scheduler.add_node_collection).bind("self", "node", "ids", "groups")
    assert "self.sched.add_node_collection(node, ids, " in inspect.getsource(DSession)
    assert '"loadgroup"' in inspect.getsource(WorkerInteractor.pytest_collection_finish)

"""The `rcti` fixture."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import pytest

RUNNER_PLUGIN_NAME = "rcti-runner"


class RctiFixture(Protocol):
    """The type of `rcti`, for annotated tests.

    Attributes:
        robustness: A number, per-example outcomes, or a mapping from names to either.
        accuracy: The accuracy on clean inputs, as a fraction or as per-example outcomes.
        training: The one-time cost: a finished `measure()` block, or joules.
        items: The number of predictions that one call makes, or a callable that counts them in
            each result. A callable is set before the metered call.
        extra_info: Values for pytest-benchmark's JSON.
    """

    robustness: object
    accuracy: object
    training: object
    items: float | Callable[[Any], float] | None
    extra_info: dict[str, Any]

    def __call__[**P, R](self, target: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Measure `target(*args, **kwargs)` over several rounds, and return its result."""

    def pedantic[R](self, target: Callable[..., R], *args: Any, **kwargs: Any) -> R:
        """Measure exactly the given rounds. The arguments are those of `benchmark.pedantic`."""


@pytest.fixture
def rcti(benchmark: Any, request: pytest.FixtureRequest) -> Iterator[RctiFixture]:
    """pytest-benchmark's `benchmark`, metered. Set `rcti.robustness` after the call."""
    benchmark.robustness = benchmark.accuracy = benchmark.training = benchmark.items = None
    if runner := request.config.pluginmanager.get_plugin(RUNNER_PLUGIN_NAME):
        runner.attach(request.node, benchmark)
    yield benchmark
    # A training needs no metered call, so pytest-benchmark must not warn that there was none.
    if benchmark.training is not None:
        benchmark.skipped = True

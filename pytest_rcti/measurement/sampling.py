"""Measuring short samples of a target's calls, after its test's own rounds."""

import io
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from ..formatting import escape_control_characters
from ..meters.base import BaseMeter
from .items import ItemCounter
from .window import Window, measure_settled_window, measure_window

USE_IN_PROCESS = 'set interleave="in-process" on the rcti marker'
# A slower counter updates too few times in a sample, so it is read at rest before and after.
_MAX_PERIOD_READ_AT_EDGES = 0.005
_MAX_EXCEPTION_LENGTH = 200

# Calls the target a number of times.
type CallRunner = Callable[[int], object]


@dataclass(frozen=True)
class CountingRunner:
    """A CallRunner whose results reach `counter`."""

    run_calls: CallRunner
    counter: ItemCounter

    def __call__(self, call_count: int) -> object:
        return self.run_calls(call_count)


class SamplingError(Exception):
    """A target cannot be sampled. The message follows the test's name, and gives the remedy."""


class Sampler(Protocol):
    """Calls one test's target on request. Each method but `close` can raise SamplingError."""

    def prepare(self) -> None:
        """Check that the target can be sampled for another pair."""

    def warm_up(self, call_count: int) -> None:
        """Start a block of samples with `call_count` unmeasured calls."""

    def measure(self, meter: BaseMeter, call_count: int) -> Window: ...

    def close(self) -> None: ...


class InProcessSampler:
    """Calls the target in pytest's own process, for `interleave="in-process"`."""

    def __init__(self, run_calls: CallRunner) -> None:
        self._run_calls = run_calls

    def prepare(self) -> None:
        pass

    def warm_up(self, call_count: int) -> None:
        with _contain_side_effects():
            self._run_calls(call_count)

    def measure(self, meter: BaseMeter, call_count: int) -> Window:
        with _contain_side_effects():
            return measure_sample(meter, self._run_calls, call_count)

    def close(self) -> None:
        vars(self).pop("_run_calls", None)  # Frees the target and its model.


def needs_settling(meter: BaseMeter) -> bool:
    return meter.resolution > _MAX_PERIOD_READ_AT_EDGES


def measure_sample(meter: BaseMeter, run_calls: CallRunner, call_count: int) -> Window:
    measure = measure_settled_window if needs_settling(meter) else measure_window
    if not isinstance(run_calls, CountingRunner):
        return measure(meter, partial(run_calls, call_count), call_count)
    run_calls.counter.discard_pending()  # The results of a warm-up.
    window = measure(meter, partial(run_calls, call_count), call_count)
    return window._replace(item_count=run_calls.counter.count_pending())


def format_exception(error: BaseException) -> str:
    first_line = str(error).partition("\n")[0][:_MAX_EXCEPTION_LENGTH]
    return escape_control_characters(type(error).__name__ + (first_line and f" ({first_line})"))


@contextmanager
def _contain_side_effects() -> Iterator[None]:
    """Keep the target's output, warnings, errors and random draws from reaching the test run."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        output = io.TextIOWrapper(io.BytesIO(), "utf-8", "replace")
        stack.enter_context(redirect_stdout(output))
        stack.enter_context(redirect_stderr(output))
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy.random"):
            stack.callback(numpy.set_state, numpy.get_state())
        if torch := sys.modules.get("torch.random"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        if (cuda := sys.modules.get("torch.cuda")) and cuda.is_initialized():
            stack.callback(cuda.set_rng_state, cuda.get_rng_state())
        try:
            yield
        except Exception as error:
            raise SamplingError(
                f"raised {format_exception(error)} when it was called after its test. Keep what "
                'the target uses in a module-scoped fixture, or remove interleave="in-process"'
            ) from error

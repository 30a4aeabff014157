"""Sampling two targets alternately, so that both meet the same machine."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean

from ..comparison.statistics import Estimate
from ..formatting import format_energy, format_number
from ..meters.base import BaseMeter
from ..meters.clocks import get_wall_seconds
from .items import adjust_to_item_count
from .ratio import BLOCK_SIZE, estimate_sampled_ratio
from .rounds import compute_block_means
from .sampling import Sampler, SamplingError, needs_settling
from .stopping import MIN_PAIR_COUNT, Budget
from .window import MIN_COUNTER_PERIODS, SETTLING_PERIODS, Window, find_reading_error

# Short enough that both targets meet the same machine, and longer than a scheduler's tick.
_SAMPLE_SECONDS = 0.01
# The multiples of MIN_COUNTER_PERIODS in a sample. Read at its edges, a counter needs more.
_SETTLED_SAMPLE_FACTOR, _UNSETTLED_SAMPLE_FACTOR = 1.1, 3
_WARM_UP_CALL_COUNT = 3
# Beside a call this long, a process's own bias is too small to be worth new warm-up calls.
_LONG_CALL_SECONDS = 0.2
# Beyond any drift of a machine: the samples did other work than the test's own rounds.
_MAX_COST_DISCREPANCY = 3.0
# A target is uneven if a fifth of its own rounds, about the fewest samples, misses their mean.
_UNEVEN_BLOCK_COUNT, _MAX_EVEN_DEVIATION = 5, 0.1
# Its samples are made long enough that this many cover its rounds, which saves forks.
_UNEVEN_SAMPLE_COUNT = 28


class InterleavingError(Exception):
    """The pair cannot be interleaved. The message gives the cause and the remedy."""


@dataclass(frozen=True)
class Target:
    """One side of a pair."""

    name: str  # for messages
    sampler: Sampler
    rounds: Sequence[Window]  # the test's own
    # The mean in `rounds`. If the samples count items too, they are converted to a call this size.
    items_per_call: float | None = None


def measure_interleaved(
    robust: Target, baseline: Target, meter: BaseMeter, budget: Budget
) -> Iterator[Estimate]:
    """Yield the robust target's energy per call over the baseline's, at least once.

    Each estimate is precise enough to stop at. A caller whose gate is undecided asks for the next.

    Raises:
        InterleavingError: If a target cannot be sampled within the budget.
    """
    start = get_wall_seconds()
    both = _Samples(robust, meter), _Samples(baseline, meter)
    _check_budget(both, meter, budget)
    for samples in both:
        samples.prepare()
    while True:
        # ABBA, so that both a steady drift and the order itself cancel.
        for samples in (*both, *reversed(both)):
            samples.add_sample()
        pair_count = len(both[0].joules)
        # Including the next two pairs, which must fit in the budget too.
        elapsed = (get_wall_seconds() - start) * (1 + 2 / pair_count)
        is_covered = all(samples.has_enough_calls() for samples in both)
        if not (is_covered and budget.has_enough_pairs(pair_count, elapsed)):
            continue
        for samples in both:
            samples.check_cost()
        ratio = estimate_sampled_ratio(*(samples.get_adjusted_joules() for samples in both))
        if budget.must_stop(ratio, elapsed):
            yield ratio.estimate
            return
        if budget.may_stop(ratio, elapsed):
            yield ratio.estimate


class _Samples:
    """The samples of one target."""

    def __init__(self, target: Target, meter: BaseMeter) -> None:
        self.joules: list[float] = []  # per call
        self._items: list[float] = []  # per call
        self._target, self._meter = target, meter
        self._random = random.Random()
        rounds = target.rounds
        self._round_joules = fmean(window.compute_joules_per_call(meter) for window in rounds)
        self._call_seconds = max(
            fmean(window.seconds / window.call_count for window in rounds), 1e-8
        )
        factor = _SETTLED_SAMPLE_FACTOR if needs_settling(meter) else _UNSETTLED_SAMPLE_FACTOR
        self._sample_seconds = max(_SAMPLE_SECONDS, factor * MIN_COUNTER_PERIODS * meter.resolution)
        is_uneven = _is_uneven(
            self._adjust(
                [window.compute_cost_per_call(meter) for window in rounds],
                [window.items_per_call for window in rounds],
            )
        )
        self._remaining_call_count = sum(window.call_count for window in rounds) * is_uneven
        covering_seconds = self._remaining_call_count * self._call_seconds / _UNEVEN_SAMPLE_COUNT
        self._sample_seconds = max(self._sample_seconds, covering_seconds)

    def count_required_samples(self) -> int:
        return max(MIN_PAIR_COUNT, math.ceil(self._remaining_call_count / self._count_calls()))

    def estimate_seconds(self, sample_count: int) -> float:
        """Return the duration of so many samples, with the two calls that precede them."""
        settling_seconds = 2 * SETTLING_PERIODS * self._meter.resolution
        seconds = self._count_calls() * self._call_seconds
        seconds += settling_seconds if needs_settling(self._meter) else 0
        return sample_count * seconds + 2 * self._call_seconds

    def has_enough_calls(self) -> bool:
        return self._remaining_call_count <= 0

    def prepare(self) -> None:
        with self._add_name_to_errors():
            self._target.sampler.prepare()

    def add_sample(self) -> None:
        with self._add_name_to_errors():
            self._warm_up()
            window = self._target.sampler.measure(self._meter, self._count_calls())
            joules = window.compute_joules_per_call(self._meter)
            error_message = find_reading_error(window, self._meter)
            if error_message or not joules:
                raise SamplingError(
                    f"has an invalid sample ({error_message or 'the meter read 0 J'}). A custom "
                    'meter that depends on a thread needs interleave="in-process"'
                )
        self.joules.append(joules)
        self._items.append(window.items_per_call)
        self._remaining_call_count -= window.call_count
        if self._meter.resolution:  # If the calls speed up, a sample must still span its periods.
            self._call_seconds = min(self._call_seconds, window.seconds / window.call_count)

    def get_adjusted_joules(self) -> list[float]:
        """Return each sample's energy for a call with as many items as in the test's own rounds."""
        return self._adjust(self.joules, self._items)

    def check_cost(self) -> None:
        if self._target.rounds[-1].item_count is not None and not any(self._items):
            raise InterleavingError(
                f"{self._target.name} returned no items in its samples. Make every call do the "
                "same kind of work"
            )
        joules = fmean(self.get_adjusted_joules())
        if not 1 / _MAX_COST_DISCREPANCY < joules / self._round_joules < _MAX_COST_DISCREPANCY:
            raise InterleavingError(
                f"{self._target.name} cost {format_energy(joules)} per call in its samples and "
                f"{format_energy(self._round_joules)} in its own rounds. Make every call do the "
                "same work, in the test's own process"
            )

    def _adjust(self, costs: list[float], items: Sequence[float]) -> list[float]:
        reference_items = self._target.items_per_call
        if not (reference_items and any(items)):
            return costs
        return adjust_to_item_count(costs, items, reference_items)

    def _count_calls(self) -> int:
        return math.ceil(self._sample_seconds / self._call_seconds)

    def _warm_up(self) -> None:
        is_long = max(self._call_seconds, self._sample_seconds) >= _LONG_CALL_SECONDS
        if not self.joules and is_long:
            self._target.sampler.warm_up(1)
        elif not (is_long or len(self.joules) % BLOCK_SIZE):
            call_count = min(self._count_calls(), _WARM_UP_CALL_COUNT)
            # A fixed count could always skip the same calls of a target that cycles.
            self._target.sampler.warm_up(call_count + self._random.randrange(2))

    @contextmanager
    def _add_name_to_errors(self) -> Iterator[None]:
        try:
            yield
        except SamplingError as error:
            raise InterleavingError(f"{self._target.name} {error}") from error


def _is_uneven(costs: Sequence[float]) -> bool:
    """Return whether the samples must cover as many calls as the rounds did to find their mean."""
    mean = fmean(costs)
    block_means = compute_block_means(costs, _UNEVEN_BLOCK_COUNT)
    return any(abs(block - mean) > _MAX_EVEN_DEVIATION * mean for block in block_means)


def _check_budget(both: Sequence[_Samples], meter: BaseMeter, budget: Budget) -> None:
    sample_count = max(samples.count_required_samples() for samples in both)
    seconds = sum(samples.estimate_seconds(sample_count) for samples in both)
    required = budget.compute_required_budget(seconds, meter.resolution)
    if required > budget.seconds:
        raise InterleavingError(
            f"{sample_count} samples of each target need {format_number(seconds)} s. Set "
            f"--rcti-budget={math.ceil(1.2 * required)}, or measure a smaller batch"
        )

"""The order of the attacks, and which examples get more steps.

Short runs on every example remove the easy ones and rank the rest by margin. Longer runs go only
to the examples nearest to the decision boundary, and widen for as long as they succeed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from .masking import check_gradient_free_successes, check_zero_gradients
from .search import Search, Start

_UNTARGETED_STEP_COUNT = 8
_PROBE_STEP_COUNT = 3
_MIN_RUN_COUNT = 16
# A stage repeats while more than this fraction of its runs, or of the examples, are successes.
_MIN_SUCCESS_FRACTION = 0.01
_SQUARE_RUNS_PER_SURVIVOR = 0.125
_FIRST_SQUARE_QUERY_COUNT = 50
_MAX_SQUARE_QUERY_COUNT = 5000


@dataclass(frozen=True)
class _Stage:
    """Targeted PGD on the (example, target) pairs with the largest margins."""

    start: Start
    step_count: int
    runs_per_survivor: float


_STAGES = (
    _Stage(Start.DISTANT, step_count=6, runs_per_survivor=1),
    _Stage(Start.RANDOM, step_count=12, runs_per_survivor=1),
    _Stage(Start.RANDOM, step_count=40, runs_per_survivor=0.35),
    _Stage(Start.DISTANT, step_count=30, runs_per_survivor=0.125),
    _Stage(Start.RANDOM, step_count=100, runs_per_survivor=0.1),
)


def run_attacks(search: Search, report_progress: Callable[[float], None]) -> None:
    """Run all attacks on `search`, and report the completed fraction of the stages.

    Raises:
        GradientMaskingError: If the attacks show that the model's gradients are useless.
    """
    search.apply_pgd(search.find_survivors(), None, Start.CLEAN, _UNTARGETED_STEP_COUNT)
    survivors, target_count = search.find_survivors(), search.targets.shape[1]
    ranks = torch.arange(target_count, device=survivors.device).repeat_interleave(len(survivors))
    search.apply_pgd(survivors.repeat(target_count), ranks, Start.CLEAN, _PROBE_STEP_COUNT)
    for index, stage in enumerate(_STAGES):
        report_progress((index + 2) / (len(_STAGES) + 3))
        _repeat_while_successful(
            search, stage.runs_per_survivor, partial(_run_stage, search, stage)
        )
    check_zero_gradients(search)
    search.decide_survivors()
    broken_count = search.count_broken()

    def run_square(run_count: int, repeat: int) -> None:
        query_count = min(_FIRST_SQUARE_QUERY_COUNT * 2**repeat, _MAX_SQUARE_QUERY_COUNT)
        search.apply_square(search.find_survivors()[:run_count], query_count)
        check_gradient_free_successes(search, search.count_broken() - broken_count)

    _repeat_while_successful(search, _SQUARE_RUNS_PER_SURVIVOR, run_square)


def _run_stage(search: Search, stage: _Stage, run_count: int, repeat: int) -> None:
    search.apply_pgd(*search.find_nearest_targets(run_count), stage.start, stage.step_count)


def _repeat_while_successful(
    search: Search, runs_per_survivor: float, run_attack: Callable[[int, int], None]
) -> None:
    """Call `run_attack(run_count, repeat)`, with twice the runs after each productive call."""
    repeat = 0
    while survivor_count := len(search.find_survivors()):
        first_run_count = search.effort * max(_MIN_RUN_COUNT, runs_per_survivor * survivor_count)
        run_count = math.ceil(first_run_count) * 2**repeat
        run_count = min(run_count, survivor_count * search.targets.shape[1])
        run_attack(run_count, repeat)
        success_count = survivor_count - len(search.find_survivors())
        if success_count <= _MIN_SUCCESS_FRACTION * min(run_count, len(search.labels)):
            return
        repeat += 1

"""Comparing measurements and reading saved runs in a script or a notebook."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .comparison.builder import IndexConfig, build_comparisons
from .comparison.index import DEFAULT_FLOOR
from .comparison.recommendation import build_recommendations
from .comparison.results import FinishedPair, FinishedTest
from .comparison.scores import read_robustness
from .errors import InputError
from .measurement.block import MeasuredBlock, read_joules
from .meters.grid import get_world_grid
from .models import Comparison, Environment, Measurement, Recommendation, Run
from .parsing import parse_drift, parse_floor
from .reports.export import build_flat_rows
from .saved_runs import OPTION_NAMES, apply_options
from .storage import schema


@dataclass(frozen=True)
class SavedRun(Run):
    """A run or a reference from `load`. Its attributes are the keys of the JSON file."""

    @property
    def recommendations(self) -> tuple[Recommendation, ...]:
        """For each baseline, the cheapest test that qualifies, and the ranges of all volumes."""
        return build_recommendations(self)

    def rows(self) -> list[dict[str, Any]]:
        """Return one flat dictionary for each score of each pair, for `pandas.DataFrame`."""
        return build_flat_rows(self)


def load(
    path: str | os.PathLike[str],
    volume: float | None = None,
    country: str | None = None,
    intensity: float | None = None,
    floor: float | None = None,
    pue: float | None = None,
    require: str | Iterable[str] = (),
    embodied: float | None = None,
) -> SavedRun:
    """Read a saved run, and recompute it for each argument that is given.

    Args:
        path: A file from `--rcti-json` or `--rcti-save`, of any format version.
        volume: As `--rcti-volume`.
        country: As `--rcti-country`.
        intensity: As `--rcti-intensity`.
        floor: As `--rcti-floor`.
        pue: As `--rcti-pue`.
        require: Constraints such as "accuracy>=0.97", which replace those of the run.
        embodied: As `--rcti-embodied`.

    Returns:
        The run, with its `measurements`, `comparisons` and `recommendations`.

    Raises:
        ValueError: The file is missing, damaged or not a run, or an argument is invalid.
    """
    values = zip(OPTION_NAMES, (volume, country, intensity, floor, pue, embodied), strict=True)
    raw_options = {name: str(value) for name, value in values if value is not None}
    if isinstance(volume, float):  # In "12.125", the point could be a thousands separator.
        raw_options["volume"] = f"{volume:.17e}"
    requirements = [require] if isinstance(require, str) else list(map(str, require))
    run = schema.load_run(Path(path).expanduser())
    return SavedRun(**vars(apply_options(run, raw_options, requirements, prefix="")))


def compare(
    *,
    baseline: tuple[object, object],
    robust: tuple[object, object],
    floor: float = DEFAULT_FLOOR,
    drift: float | str | None = None,
) -> Comparison:
    """Compute RCTI and the eco-class of a robust model against its baseline.

    Args:
        baseline: `(joules, score)`. The joules are a number, or the result of `measure()`.
        robust: The same for the robust model.
        floor: As `--rcti-floor`.
        drift: As `--rcti-drift`, such as 0.2 or "20%". The default is that of the meter behind a
            `measure()` result, and 0 for two numbers.

    Returns:
        The comparison, with `rcti`, `eco_class`, both relative changes and their intervals.

    Raises:
        ValueError: An argument is invalid, or a side has no valid measurement.
    """
    pair = FinishedPair(_read_side("robust", robust), _read_side("baseline", baseline))
    config = IndexConfig(
        floor=parse_floor("floor", str(floor)),
        drift=None if drift is None else parse_drift("drift", str(drift)),
    )
    comparisons = build_comparisons([pair], config)
    if len(comparisons) > 1:
        raise InputError(
            f"compare() takes one score for each side, not {len(comparisons)}: "
            "call it once for each name"
        )
    if not comparisons[0].compared:
        raise InputError(comparisons[0].reason)
    return comparisons[0]


def _read_side(name: str, side: tuple[object, object]) -> FinishedTest:
    if not isinstance(side, tuple | list) or len(side) != 2:
        raise InputError(f"{name} must be (joules, score), not {side!r}")
    cost, score = side
    joules = read_joules(cost, f"the {name}'s joules")
    if isinstance(cost, MeasuredBlock):
        environment, error_message = cost.setup, cost.problem
    else:
        environment, error_message = _build_user_supplied_environment(), None
    reason = error_message or (None if joules else "its energy is 0 J")
    measurement = Measurement(name, environment, joules, None, reason=reason)
    return FinishedTest(measurement, read_robustness(score))


def _build_user_supplied_environment() -> Environment:
    """A number has no drift by default, like the reading of a custom meter."""
    grid = get_world_grid()
    return Environment(
        "given", False, "as given", "", (), grid.name, grid.grams_per_kwh, custom_meter=True
    )

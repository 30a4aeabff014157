"""The script of the page's controls, and the data that it recomputes the rankings from."""

import base64
import hashlib
import math
from collections.abc import Sequence
from dataclasses import asdict
from importlib.resources import files
from typing import Any, NamedTuple

from ...comparison.candidates import list_score_names
from ...comparison.index import CARBON_EQUALITY_TOLERANCE, NEUTRAL_RATIO_TOLERANCE
from ...comparison.recommendation import MAX_TIE_FACTOR
from ...comparison.statistics import Estimate
from ...models import Requirement
from ..pairs import Pair
from ..ranking import Ranking, RankingEntry
from ..tables import format_score_title, get_serving_unit

_SCRIPT_FILES = ("formatting.js", "model.js", "recommendation.js", "controls.js")

type _Json = dict[str, Any]


class Controls(NamedTuple):
    """What `controls.html` and the page's script element need."""

    volume: str | None  # the initial value, or None if no ranking has a volume
    scores: dict[str, bool]  # By printable name: whether no test's value is above 1.
    constants: _Json
    script: str
    script_hash: str  # for the Content-Security-Policy, which then allows no other script


def build_controls(rankings: Sequence[Ranking], requirements: Sequence[Requirement]) -> Controls:
    """Return the controls for `rankings`, preset to the run's volume and `requirements`."""
    candidates = [entry.candidate for ranking in rankings for entry in ranking.entries]
    scores = {
        format_score_title(name): all(
            score.value <= 1 for candidate in candidates if (score := candidate.get_score(name))
        )
        for name in (
            *list_score_names(ranking.group for ranking in rankings),
            *(requirement.score for requirement in requirements),
        )
    }
    constants = {
        "carbonEqualityTolerance": CARBON_EQUALITY_TOLERANCE,
        "neutralTolerance": NEUTRAL_RATIO_TOLERANCE,
        "maxTieFactor": MAX_TIE_FACTOR,
        "requirements": [
            asdict(requirement) | {"score": format_score_title(requirement.score)}
            for requirement in requirements
        ],
    }
    volumes = (repr(ranking.volume).removesuffix(".0") for ranking in rankings if ranking.volume)
    script = "\n".join((files(__package__) / name).read_text("utf-8") for name in _SCRIPT_FILES)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return Controls(next(volumes, None), scores, constants, script, f"sha256-{digest}")


def serialize_ranking(ranking: Ranking) -> _Json:
    """Return `ranking` for the script, with the candidates in the order that breaks ties."""
    rows = {entry.candidate: row for row, entry in enumerate(ranking.entries)}
    names, headline = list_score_names([ranking.group]), ranking.group.headline_score
    return {
        "volume": ranking.volume,
        "unit": get_serving_unit(ranking.baseline.summary),
        "headline": {
            "name": format_score_title(headline.name),
            "lowerIsBetter": headline.lower_is_better,
        },
        "candidates": [
            _serialize_entry(ranking.entries[rows[candidate]], names) | {"row": rows[candidate]}
            for candidate in ranking.group.candidates
        ],
    }


def _serialize_entry(entry: RankingEntry, score_names: Sequence[str]) -> _Json:
    candidate, summary = entry.candidate, entry.summary
    return {
        "name": entry.name,
        "isEligible": candidate.is_eligible,
        "hasFailed": bool(entry.pair and entry.pair.failed),
        "scale": candidate.scale,
        "gramsPerJoule": summary.whole_co2_grams / (summary.whole_joules or 1),
        "training": _serialize_estimate(candidate.training),
        "serving": _serialize_estimate(candidate.serving),
        "scores": [
            _serialize_estimate(Estimate.from_interval(score.value, score.interval))
            | {"name": format_score_title(name)}
            for name in score_names
            if (score := candidate.get_score(name))
        ],
        "comparison": entry.pair and _serialize_comparison(entry.pair),
    }


def _serialize_comparison(pair: Pair) -> _Json:
    robust, baseline = pair.compared[0].profiles
    sign = -1 if robust.score.lower_is_better else 1
    change = pair.compared[0].robustness_change
    return {
        "baselineTraining": baseline.training_joules or 0,
        "baselineServing": baseline.serving_joules or 0,
        # The table shows the index of the first score, which may have no values.
        "isCompared": pair.comparisons[0].compared,
        "robustnessChange": change,
        "improvement": sign * (robust.score.value - baseline.score.value)
        if change is None
        else change,
        "lowerIsBetter": robust.score.lower_is_better,
    }


def _serialize_estimate(estimate: Estimate) -> _Json:
    value, low, high = estimate
    return {"value": value, "low": low, "high": high if math.isfinite(high) else None}

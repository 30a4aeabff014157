"""The carbon statement of each candidate: operational and embodied grams, and their basis."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from ..formatting import compute_co2_grams
from ..models import Environment, GridKind, Measurement
from .candidates import Candidate

ITEMS_PER_UNIT = 1000
_SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class CarbonStatement:
    """One candidate's emissions. Operational grams include the PUE.

    Attributes:
        serving_grams: Operational, per item, or per call without `rcti.items`.
        embodied_serving_grams: Likewise. Both embodied fields are 0 without `--rcti-embodied`.
        has_all_durations: False if some energy has no duration, and so no embodied carbon.
    """

    test: str
    environment: Environment
    volume: float | None
    has_items: bool
    training_grams: float
    serving_grams: float
    embodied_grams_per_hour: float | None
    embodied_training_grams: float
    embodied_serving_grams: float
    has_all_durations: bool

    @property
    def serving_grams_per_1000(self) -> float:
        """The grams of serving 1,000 items, without the training."""
        return ITEMS_PER_UNIT * (self.serving_grams + self.embodied_serving_grams)

    @property
    def embodied_grams(self) -> float:
        """The embodied part of `total_grams`."""
        return self.embodied_training_grams + (self.volume or 1) * self.embodied_serving_grams

    @property
    def total_grams(self) -> float:
        """The grams of the training and of serving the volume, or of one call without a volume."""
        return self.training_grams + (self.volume or 1) * self.serving_grams + self.embodied_grams

    @property
    def grams_per_1000(self) -> float:
        """The grams per 1,000 items, with the training spread over the volume."""
        return self.total_grams * ITEMS_PER_UNIT / (self.volume or 1)

    @property
    def is_sci_score(self) -> bool:
        """Whether the user has supplied every term of SCI = (E × I + M) per R."""
        return (
            self.has_items
            and self.serving_grams + self.embodied_serving_grams > 0
            and self.environment.grid_kind is not GridKind.WORLD
            and self.environment.pue is not None
            and self.embodied_grams_per_hour is not None
            and self.has_all_durations
        )


def build_carbon_statement(
    candidate: Candidate,
    volume: float | None,
    measurements: Mapping[str, Measurement],
    embodied_grams_per_hour: float | None,
) -> CarbonStatement | None:
    """Return the statement of `candidate`, or None if the run has none of its measurements.

    Args:
        candidate: A defence or a baseline.
        volume: That of its group.
        measurements: The run's measurements, by node id.
        embodied_grams_per_hour: The value of `--rcti-embodied`.
    """
    summary = candidate.summary
    repeats = [measurements[test] for test in summary.tests if test in measurements]
    if not repeats:
        return None
    intensity = repeats[0].setup.effective_grams_per_kwh
    grams_per_second = (embodied_grams_per_hour or 0) / _SECONDS_PER_HOUR
    training_seconds = fmean(repeat.training_seconds or 0 for repeat in repeats)
    serving_seconds = fmean((repeat.seconds or 0) / (repeat.items or 1) for repeat in repeats)
    return CarbonStatement(
        candidate.test,
        repeats[0].setup,
        volume,
        has_items=bool(summary.items),
        training_grams=compute_co2_grams(summary.training_joules or 0, intensity),
        serving_grams=compute_co2_grams(summary.serving_joules or 0, intensity),
        embodied_grams_per_hour=embodied_grams_per_hour,
        embodied_training_grams=training_seconds * grams_per_second,
        embodied_serving_grams=serving_seconds * grams_per_second,
        has_all_durations=all(
            (repeat.training_seconds or not repeat.training_joules)
            and (repeat.seconds or not repeat.joules)
            for repeat in repeats
        ),
    )

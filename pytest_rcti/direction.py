"""The wrapper for a score where lower is better."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class LowerIsBetter:
    """A value for `rcti.robustness` that improves as it decreases."""

    score: object


def lower_is_better(score: object) -> LowerIsBetter:
    """Mark a score as better when lower, such as an attack's success rate.

    Args:
        score: A number, per-example outcomes, or a mapping from names to either.

    Returns:
        A value for `rcti.robustness`, or for one name in its mapping.
    """
    return LowerIsBetter(score)

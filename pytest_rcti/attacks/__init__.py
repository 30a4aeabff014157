"""Empirical robust accuracy of PyTorch classifiers under l-infinity and l2 attacks."""

from .errors import GradientMaskingError
from .evaluation import RobustnessResult, evaluate_robustness

__all__ = ["GradientMaskingError", "RobustnessResult", "evaluate_robustness"]

"""Certified predictions for PyTorch models, by randomized smoothing."""

from .autoencoder import TiedAutoencoder
from .cohen import cohen_predict
from .fast import FastPrediction, fast_dp_predict
from .noise import Gaussian, Laplace
from .optimization import optimize_for_inference
from .pixeldp import pixeldp_predict
from .prediction import Prediction
from .sequential import sequential_predict
from .smoothed import Smoothed
from .training import normalize_columns, parseval_step

__all__ = [
    "FastPrediction",
    "Gaussian",
    "Laplace",
    "Prediction",
    "Smoothed",
    "TiedAutoencoder",
    "cohen_predict",
    "fast_dp_predict",
    "normalize_columns",
    "optimize_for_inference",
    "parseval_step",
    "pixeldp_predict",
    "sequential_predict",
]

"""Energy meters, and the carbon intensity that converts their joules to grams."""

from .base import Meter

__all__ = ["Meter"]

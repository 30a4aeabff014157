"""The study that the browser tests share: nine defences, one of which failed a gate."""

from .runs import DEFENCES, add_regression, build_study

NINE_DEFENCES = DEFENCES | {
    "distillation": (713, 0.011, 0.96, (0.86, 0.9, 0.95)),
    "trades": (907, 0.0503, 0.981, (0.91, 0.94, 0.97)),
    "reject-all": (40, 0.001, 0.1, (1, 1, 1)),
}


def build_failed_study():
    return add_regression(build_study((0, 1, 2), NINE_DEFENCES), "smoothing", "pgd-0.2")

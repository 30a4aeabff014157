"""Plot certified accuracy against radius: python -m benchmarks.plot_certified OUT.png [SCALE]"""

import sys

import numpy as np
from matplotlib.figure import Figure

from pytest_rcti.certify import fast_dp_predict, pixeldp_predict, sequential_predict

from .workloads.data import load_dataset, select_dataset
from .workloads.runtime import create_generator
from .workloads.smoothing import SCALES, THESIS_L, load_thesis_model


def plot_panel(axes, model, test, L):
    def compute_certified_percentages(result, radii):
        return [100 * float(result.certified(test.labels, r * L).float().mean()) for r in radii]

    radii = np.linspace(0.005, 1.1, 220)
    for name, predict, style in (
        ("PixelDP, 300", pixeldp_predict, "k-"),
        ("FAST, 30", fast_dp_predict, "C1--"),
    ):
        result = predict(model, test.images, generator=create_generator())
        axes.plot(radii, compute_certified_percentages(result, radii), style, label=name)
    radii = [0.125, 0.25, 0.5, 0.75, 1]
    runs = [
        sequential_predict(model, test.images, radius=r * L, generator=create_generator())
        for r in radii
    ]
    percentages = [
        compute_certified_percentages(run, [r])[0] for run, r in zip(runs, radii, strict=True)
    ]
    axes.plot(radii, percentages, "C0o", label="sequential, one run per radius")
    axes.set(title=f"L = {L}", xlabel="l1 radius / L", ylim=(-2, None))


def main(path, scale="extended"):
    data, figure = select_dataset("cifar10"), Figure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, L in zip(panels, (THESIS_L, 0.1), strict=True):
        plot_panel(axes, load_thesis_model(data, L, SCALES[scale]), load_dataset(data).test, L)
    panels[0].set_ylabel(f"certified accuracy on {data}, %")
    panels[0].legend(loc=(0.36, 0.1))
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])

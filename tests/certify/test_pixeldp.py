import math

import numpy as np
import pytest
import torch
from scipy import optimize, stats

from pytest_rcti.certify import Gaussian, Laplace, Smoothed, fast_dp_predict, pixeldp_predict
from pytest_rcti.certify.bounds import BOUND_FUNCTIONS
from pytest_rcti.certify.fast import compute_adjusted_alpha

from .models import ScriptedVoter, create_generator

IMAGE = torch.zeros(1, 4)


def build_scripted_model(counts, noise=None):
    votes = [label for label, count in enumerate(counts) for _ in range(count)]
    return Smoothed(ScriptedVoter(votes), noise or Gaussian.for_dp(L=1))


@pytest.mark.parametrize(
    ("counts", "radii"),
    [
        ([10], (0, 0.068)),
        ([30], (0.309, 0.656)),
        ([300], (0.991, 1.368)),
        ([270, 20, 10], (0.682, 0.875)),
    ],
)
@pytest.mark.usefixtures("skip_net_validation")
def test_radii_match_reference_values(counts, radii):
    for bound, radius in zip(("hoeffding", "clopper-pearson"), radii, strict=True):
        result = pixeldp_predict(
            build_scripted_model(counts), IMAGE, draws=sum(counts), bound=bound
        )
        assert (result.label.item(), result.draws.item()) == (0, sum(counts))
        assert result.radius.item() == pytest.approx(radius, abs=6e-4)


def test_gaussian_radius_solves_pixeldp_inequality():
    def compute_radius(delta):
        def compute_slack(e):
            return 0.8 - math.exp(2 * e) * 0.15 - (1 + math.exp(e)) * delta

        return optimize.brentq(compute_slack, 0, 1) / math.sqrt(2 * math.log(1.25 / delta))

    expected = max(compute_radius(thousandths / 1000) for thousandths in range(1, 300))
    assert Gaussian(1).compute_dp_radius(np.array([0.8]), np.array([0.15])) == pytest.approx(
        [expected]
    )


@pytest.mark.usefixtures("skip_net_validation")
def test_laplace_radius_matches_formula():
    width = math.sqrt(math.log(400) / 600)
    result = pixeldp_predict(build_scripted_model([300], Laplace.for_dp(L=0.1, epsilon=2)), IMAGE)
    assert result.radius.item() == pytest.approx(0.1 * math.log((1 - width) / width) / 4)


@pytest.mark.parametrize(
    ("noise", "distribution"),
    [(Gaussian.for_dp(0.1), stats.norm(0, 0.2537)), (Laplace(2), stats.laplace(0, 2))],
)
def test_noise_follows_its_distribution(noise, distribution):
    assert (
        stats.kstest(
            noise.add_to(torch.zeros(200_000), create_generator()), distribution.cdf
        ).pvalue
        > 0.01
    )


@pytest.mark.parametrize("bound", BOUND_FUNCTIONS)
@pytest.mark.parametrize("draws", [2, 30, 300])
def test_bound_error_is_at_most_alpha(bound, draws):
    votes = np.arange(draws + 1.0)
    lower, upper = BOUND_FUNCTIONS[bound](votes, votes, draws, 0.01)
    for p in np.linspace(0.005, 0.995, 199):
        masses = stats.binom.pmf(votes, draws, p)
        assert max(masses[lower > p].sum(), masses[upper < p].sum()) <= 0.01


@pytest.mark.parametrize(
    ("counts", "threshold", "draws"),
    [
        ([30], 0.01, 30),
        ([29, 1], 0.01, 150),
        ([26, 4], 0.01, 38),
        ([25, 5], 0.01, 30),
        ([20, 8, 2], 0.01, 75),
        ([27, 3], 0.1, 30),
        ([26, 2, 2], 0.1, 38),
    ],
)
@pytest.mark.usefixtures("skip_net_validation")
def test_fast_repeats_once_as_in_algorithm_1(counts, threshold, draws):
    result = fast_dp_predict(build_scripted_model(counts), IMAGE, threshold=threshold)
    assert result.draws.item() == draws
    assert result.radius == pixeldp_predict(build_scripted_model(counts), IMAGE, draws=draws).radius
    extra = draws - 30
    assert (result.repeat_rate, result.mean_repeat, result.max_repeat) == (extra > 0, extra, extra)


@pytest.mark.usefixtures("skip_net_validation")
def test_fast_repeats_only_images_with_rare_votes():
    result = fast_dp_predict(build_scripted_model([59, 1]), torch.zeros(2, 4))
    assert result.draws.tolist() == [30, 150]


@pytest.mark.parametrize("draws", [10, 20, 30, 40, 50])
def test_fast_alpha_is_unadjusted_at_thesis_settings(draws):
    totals = frozenset([draws, *(math.ceil(5 * draws / votes) for votes in range(1, 5))])
    assert compute_adjusted_alpha(totals, 10, 0.05) == 0.05


@pytest.mark.usefixtures("skip_net_validation")
def test_fast_widens_bounds_if_union_bound_exceeds_alpha():
    fast, fixed = (
        predict(Smoothed(ScriptedVoter([0] * 9 + [1], 3), Gaussian(1)), IMAGE, draws=n, alpha=0.5)
        for predict, n in ((fast_dp_predict, 10), (pixeldp_predict, 50))
    )
    assert fast.draws == 50
    assert 0 < fast.radius < fixed.radius

"""The metrics and files derived from a result."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from pytest_rcti.certify import (
    Gaussian,
    Prediction,
    Smoothed,
    cohen_predict,
    pixeldp_predict,
    sequential_predict,
)

from .models import (
    ScriptedVoter,
    SignClassifier,
    assert_results_equal,
    create_generator,
    parametrize_predictors,
)

MODEL = Smoothed(SignClassifier(), Gaussian(1))
IMAGES = torch.randn(40, 1, generator=create_generator()) * 2
LABELS = [1, 2, 0, 4, 5]
RESULT = Prediction(
    torch.tensor([1, 2, 3, 4, 5]),
    torch.tensor([0.5, 0.25, 0.75, 0, 0.5], dtype=torch.float64),
    torch.tensor([10, 10, 20, 40, 20]),
    seconds=200,
)


@parametrize_predictors
@pytest.mark.usefixtures("skip_net_validation")
def test_votes_count_the_draws_for_the_label(predict):
    votes = [3, 3, 3, 1, 3, 3, 7]
    result = predict(Smoothed(ScriptedVoter(votes), Gaussian(1)), torch.zeros(1, 1))
    assert result.votes.dtype == torch.int64
    assert result.votes == (np.resize(votes, int(result.draws)) == int(result.label)).sum()


@pytest.mark.usefixtures("skip_net_validation")
def test_votes_are_counted_with_softmax_scores():
    model = Smoothed(ScriptedVoter([3, 3, 1]), Gaussian(1))
    assert pixeldp_predict(model, torch.zeros(1, 1), scores="softmax").votes == 200


def test_curve_has_a_step_for_each_correct_certificate():
    radii, accuracy = RESULT.certified_curve(LABELS)
    assert (radii.tolist(), accuracy.tolist()) == ([0.25, 0.5], [0.6, 0.4])
    radii, accuracy = replace(RESULT, listed_radii=(0.25, 0.5, 0.75)).certified_curve(LABELS)
    assert (radii.tolist(), accuracy.tolist()) == ([0.25, 0.5, 0.75], [0.6, 0.4, 0])
    assert RESULT.average_radius(LABELS) == 0.25


@parametrize_predictors
def test_curve_matches_certified(predict):
    result = predict(MODEL, IMAGES, generator=create_generator())
    labels = (IMAGES[:, 0] > 1).long()
    radii, accuracy = result.certified_curve(labels)
    assert accuracy.tolist() == [result.certified(labels, r).double().mean() for r in radii]
    area = (accuracy * radii.diff(prepend=radii.new_zeros(1))).sum()
    assert result.average_radius(labels) == pytest.approx(area)
    assert area > 0


def test_average_radius_is_slightly_below_the_true_radius():
    result = cohen_predict(MODEL, torch.ones(50, 1), draws=10_000, generator=create_generator())
    assert 0.93 < result.average_radius([1] * 50) < 1
    assert result.votes.sum() / result.draws.sum() == pytest.approx(stats.norm.cdf(1), abs=0.003)


@parametrize_predictors
def test_empty_result_has_zero_metrics(predict, tmp_path):
    result = predict(MODEL, IMAGES[:0])
    assert result.average_radius([]) == 0
    assert not result.certified_curve([])[1].any()
    result.to_csv(tmp_path / "empty.csv", [])
    assert len((tmp_path / "empty.csv").read_text().splitlines()) == 1


@pytest.mark.parametrize("radius", [0.5, [0.25, 0.5]], ids=str)
def test_radius_above_the_largest_listed_is_rejected(radius):
    result = sequential_predict(MODEL, torch.full((1, 1), 9.0), radius=radius)
    assert all(result.certified([1], r) for r in (0, 0.3, 0.5))
    with pytest.raises(ValueError, match=r"at most 0\.5, .* got 0\.51"):
        result.certified([1], 0.51)


@pytest.mark.parametrize(("name", "delimiter"), [("log.csv", ","), ("sigma_0.25", "\t")])
def test_csv_has_the_columns_of_certify_logs(tmp_path, name, delimiter):
    RESULT.to_csv(tmp_path / name, LABELS)
    assert (tmp_path / name).read_text().replace(delimiter, " ").splitlines() == [
        "idx label predict radius correct time",
        "0 1 1 0.5 1 0:00:20",
        "1 2 2 0.25 1 0:00:20",
        "2 0 3 0.75 0 0:00:40",
        "3 4 -1 0.0 0 0:01:20",
        "4 5 5 0.5 1 0:00:40",
    ]


def test_csv_without_labels_keeps_exact_radii(tmp_path):
    result, path = pixeldp_predict(MODEL, IMAGES), tmp_path / "log.csv"
    result.to_csv(str(path))
    with pytest.raises(ValueError, match="each of the 40 images"):
        result.to_csv(path, [1])
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert [float(row["radius"]) for row in rows] == result.radius.tolist()
    assert {row["label"] + row["correct"] for row in rows} == {""}


@parametrize_predictors
def test_result_loads_with_default_torch_load(predict, tmp_path):
    result = predict(MODEL, IMAGES, alpha=np.float32(0.05))
    torch.save(result, tmp_path / "result.pt")
    assert_results_equal(torch.load(tmp_path / "result.pt"), result)

"""Other users of torch's global generator must not repeat the noise or correlate with it."""

from functools import partial

import pytest
import torch
from scipy import stats

from pytest_rcti.certify import Gaussian, Smoothed, cohen_predict, sequential_predict

from .models import SignClassifier, assert_results_equal, create_generator
from .test_checkpoint import run_one_round_per_call


class RandomSignClassifier(SignClassifier):
    def forward(self, batch):
        return super().forward(batch - torch.randn_like(batch))


def test_iterable_that_reseeds_the_global_generator_does_not_repeat_noise():
    class RecordingClassifier(SignClassifier):
        def forward(self, batch):
            inputs.append(batch.clone())
            return super().forward(batch)

    def generate_batches():
        for _ in range(300):
            torch.manual_seed(0)  # As a seeded attack does.
            yield torch.full((1, 1), 0.5, dtype=torch.float64)

    inputs = []
    model = Smoothed(RecordingClassifier(), Gaussian(1))
    sequential_predict(model, generate_batches(), radius=0.5, batch_size=16)
    draws = torch.cat(inputs[4:])  # The first four passes validate the net.
    assert len(draws.unique()) == len(draws)


def test_seeded_random_iterable_is_resumed(tmp_path):
    def predict(_attempt=0, **settings):
        torch.manual_seed(0)
        batches = (torch.rand(2, 1) for _ in range(6))
        model = Smoothed(SignClassifier(), Gaussian(1))
        return cohen_predict(model, batches, draws=50, batch_size=4, **settings)

    result, _ = run_one_round_per_call(partial(predict, checkpoint=tmp_path / "run.db"))
    assert_results_equal(result, predict())


@pytest.mark.parametrize("is_resumed", [False, True])
def test_random_net_is_independent_of_noise_with_the_same_seed(is_resumed, tmp_path):
    def predict(attempt=0):
        global_generator = torch.manual_seed(0)
        generator = global_generator if is_resumed and not attempt else create_generator(0)
        return cohen_predict(
            Smoothed(RandomSignClassifier(), Gaussian(1)),
            torch.full((1, 1), 0.1),
            draws=5000,
            generator=generator,
            checkpoint=tmp_path / "run.db",
        )

    result = run_one_round_per_call(predict)[0] if is_resumed else predict()
    # Equal random numbers would cancel, and make the votes unanimous.
    assert result.votes / result.draws == pytest.approx(stats.norm.cdf(0.1 / 2**0.5), abs=0.03)


def test_generator_determines_the_result_of_a_random_net():
    model = Smoothed(RandomSignClassifier(), Gaussian(1))
    predict = partial(cohen_predict, model, torch.ones(9, 1), draws=200)
    expected = predict(generator=create_generator())
    torch.rand(())
    assert_results_equal(predict(generator=create_generator()), expected)

"""Scheduling of draws over a pool of unfinished images, refilled to keep batches full."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from .dtypes import Counts, Floats
from .pre_noise import FeatureExtractor
from .sampling import Sampler, read_totals
from .stopping_rule import StoppingRule, VoteCounts

# The host synchronizes once per round. Longer rounds would only delay results and progress.
_MAX_BATCHES_PER_ROUND = 512


@dataclass(frozen=True)
class Pool:
    """The unfinished images between two rounds. The default is the state before the first."""

    next_index: int = 0  # The number of images read so far.
    indices: Counts = field(default_factory=lambda: np.zeros(0, np.int64))
    remaining_draws: Counts = field(default_factory=lambda: np.zeros(0, np.int64))
    counts: VoteCounts | None = None
    features: torch.Tensor | None = None


def run_rounds(
    pool: Pool,
    max_pool_size: int,
    read_images: Callable[[int], torch.Tensor | None],
    extractor: FeatureExtractor,
    sampler: Sampler,
    rule: StoppingRule,
) -> Iterator[tuple[Counts, VoteCounts, Pool]]:
    """After each round, yield the finished images' indices and counts, and the remaining pool."""
    while True:
        next_index, indices, features = pool.next_index, pool.indices, pool.features
        remaining_draws = pool.remaining_draws
        if (images := read_images(max(max_pool_size - len(indices), 0))) is not None:
            new_features = extractor.compute_features(images)
            features = new_features if features is None else torch.cat([features, new_features])
            indices = np.append(indices, next_index + np.arange(len(images)))
            remaining_draws = np.append(remaining_draws, np.full(len(images), rule.initial_draws))
            next_index += len(images)
        if features is None or not len(indices):
            return
        max_draws = _MAX_BATCHES_PER_ROUND * sampler.batch_size
        preceding_draws = remaining_draws.cumsum() - remaining_draws
        draws = np.clip(max_draws - preceding_draws, 0, remaining_draws)
        totals = sampler.sample_totals(features, draws)
        extractor.validate_rounding(sampler.noise_dtype)
        remaining_draws = remaining_draws - draws
        counts = _accumulate_counts(pool.counts, draws, read_totals(totals), rule.initial_draws)
        is_ready = remaining_draws == 0
        remaining_draws[is_ready] = rule.count_next_draws(counts[is_ready])
        is_active = remaining_draws > 0
        if not is_active.all():
            features = features[torch.from_numpy(is_active.nonzero()[0]).to(features.device)]
        pool = Pool(
            next_index, indices[is_active], remaining_draws[is_active], counts[is_active], features
        )
        yield indices[~is_active], counts[~is_active], pool


def _accumulate_counts(
    previous: VoteCounts | None, draws: Counts, totals: Floats, initial_draws: int
) -> VoteCounts:
    """Add one round to `previous`, whose images are a prefix of the round's images."""
    counts = VoteCounts(draws, totals, np.zeros_like(totals[:, 0]))
    if previous is not None:
        previous_length = len(previous.draws)
        counts.draws[:previous_length] += previous.draws
        counts.totals[:previous_length] += previous.totals
        counts.initial_scores[:previous_length] = previous.initial_scores
    is_initial = counts.draws == initial_draws
    counts.initial_scores[is_initial] = counts.scores[is_initial]
    return counts

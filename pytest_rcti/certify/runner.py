"""The loop that all predictors share: apply a stopping rule to a stream of images."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from .batch_independence import PROBE_BATCH_SIZE, BufferSnapshot
from .checkpoint import Checkpoint
from .dtypes import Counts, Records, get_widest_float
from .eval_mode import use_eval_mode
from .fingerprint import compute_fingerprint
from .images import Images, ImageStream
from .pre_noise import FeatureExtractor
from .prediction import Prediction
from .progress import create_progress_bar
from .rng import seed_global_rng
from .sampling import Sampler, get_default_batch_size
from .scheduler import Pool, run_rounds
from .smoothed import Smoothed, validate_model
from .stopping_rule import RadiusConverter, StoppingRule, VoteCounts
from .validation import validate_count

_RESULT_DTYPE = np.dtype(
    [("index", "i8"), ("label", "i8"), ("radius", "f8"), ("draws", "i8"), ("votes", "i8")]
)


@dataclass(frozen=True)
class RunOptions:
    """The arguments that all predictors accept. None of them affects what a certificate states."""

    generator: torch.Generator | None
    batch_size: int | None
    progress: bool
    checkpoint: str | os.PathLike[str] | None


def run_prediction(
    model: Smoothed,
    images: Images,
    build_rule: Callable[[RadiusConverter], StoppingRule],
    settings: Mapping[str, object],
    options: RunOptions,
) -> Prediction:
    """Certify `images` with the rule that `build_rule` returns for the model's sensitivity.

    `settings` names the predictor and each argument that determines its rule, for checkpoints.
    """
    validate_model(model)
    batch_size = options.batch_size
    if batch_size is not None:
        batch_size = validate_count("batch_size", batch_size)
    start = time.perf_counter()
    stream = ImageStream(images, model, model.net)
    results: list[Records] = [np.zeros(0, _RESULT_DTYPE)]
    if not len(examples := stream.peek_images(PROBE_BATCH_SIZE)):
        if options.checkpoint is not None:
            raise ValueError("images must contain at least 1 image if checkpoint is set, got 0")
        return _build_prediction(results, stream.source_device, 0.0)

    with use_eval_mode(model), ExitStack() as exit_stack:
        extractor = FeatureExtractor(model.front, model.noise)
        rule = build_rule(
            RadiusConverter(model.sensitivity(examples), extractor.rounding_tolerance)
        )
        features = extractor.compute_features(examples)
        max_pool_size = batch_size or get_default_batch_size(model.net, examples)
        batch_size = batch_size or get_default_batch_size(model.net, features)
        sampler = Sampler(
            model.net, model.noise, stream.dtype, options.generator, batch_size, rule.uses_softmax
        )
        is_random_net = sampler.validate_net(features)
        stream.isolate_rng()
        if is_random_net and sampler.generator is not None:
            # Two generators with equal seeds would give the net the same numbers as the noise.
            exit_stack.enter_context(seed_global_rng(sampler.generator, features.device))
            sampler.generator = None
        buffers = BufferSnapshot(model.net)

        pool, read_images, checkpoint = Pool(), stream.read_images, None
        if options.checkpoint is not None:
            fingerprint = compute_fingerprint(
                model, images, stream, features[:1], sampler.batch_size, settings
            )
            checkpoint = exit_stack.enter_context(
                Checkpoint(Path(options.checkpoint), fingerprint, stream, sampler.generator)
            )
            pool = checkpoint.resume(extractor, max_pool_size)
            read_images, sampler.generator = checkpoint.read_images, checkpoint.generator
            results += checkpoint.saved_results
            start -= checkpoint.saved_seconds

        progress_bar = exit_stack.enter_context(
            create_progress_bar(
                "certifying", stream.length, options.progress, sum(map(len, results))
            )
        )
        rounds = run_rounds(pool, max_pool_size, read_images, extractor, sampler, rule)
        for indices, counts, remaining_pool in rounds:
            results.append(_compute_results(rule, indices, counts))
            if checkpoint is not None:
                buffers.validate_unchanged()
                checkpoint.save_round(results[-1], remaining_pool, time.perf_counter() - start)
            progress_bar.update(len(indices))
        buffers.validate_unchanged()
    return _build_prediction(results, stream.source_device, time.perf_counter() - start)


def _compute_results(rule: StoppingRule, indices: Counts, counts: VoteCounts) -> Records:
    results = np.zeros(len(indices), _RESULT_DTYPE)
    if len(indices):
        results["index"], results["draws"] = indices, counts.draws
        results["label"], results["radius"] = rule.compute_certificates(counts)
        results["votes"] = counts.votes[np.arange(len(indices)), results["label"]]
    return results


def _build_prediction(chunks: list[Records], device: torch.device, seconds: float) -> Prediction:
    results = np.concatenate(chunks)
    order = results["index"].argsort()
    label, radius, draws, votes = (
        torch.from_numpy(results[name][order]) for name in ("label", "radius", "draws", "votes")
    )
    return Prediction(
        label.to(device),
        radius.to(device, get_widest_float(device)),
        draws.to(device),
        votes=votes.to(device),
        seconds=seconds,
    )

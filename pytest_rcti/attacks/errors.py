"""The error for a model whose score would be too high."""


class GradientMaskingError(ValueError):
    """The model's gradients are useless to the attacks, so its score would be too high."""

    def __str__(self) -> str:
        return (
            f"gradient masking: {self.args[0]}. Move each non-differentiable step (rounding, JPEG, "
            "NumPy, detach) from the model to preprocess=, or give it a differentiable backward "
            "pass; return logits, not probabilities or votes; for a randomized model, increase "
            "eot_samples"
        )

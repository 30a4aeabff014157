"""Margins and attack objectives. A positive factor on the logits changes no attack."""

import torch

UNTARGETED = -1

# The temperature of the untargeted objective, in standard deviations of the logits.
_TEMPERATURE = 0.25


def compute_relative_logits(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return each logit minus that of the label, with -inf at the label."""
    columns = labels[:, None]
    return (logits - logits.gather(1, columns)).scatter(1, columns, -torch.inf)


def compute_margins(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the largest wrong logit minus the label's, which is positive for an error."""
    return compute_relative_logits(logits, labels).amax(dim=1)


def compute_logit_scales(logits: torch.Tensor) -> torch.Tensor:
    """Return the standard deviation of each row's finite logits, as a constant."""
    return logits.detach().nan_to_num(0, 0, 0).std(dim=1).clamp_(min=1e-20)


def compute_objectives(
    logits: torch.Tensor, labels: torch.Tensor, targets: torch.Tensor
) -> torch.Tensor:
    """Return the margin of each row's target class, or a soft maximum of all if UNTARGETED."""
    relative = compute_relative_logits(logits, labels) / compute_logit_scales(logits)[:, None]
    targeted = relative.gather(1, targets.clamp(min=0)[:, None])[:, 0]
    untargeted = _TEMPERATURE * (relative / _TEMPERATURE).logsumexp(dim=1)
    return untargeted.where(targets == UNTARGETED, targeted)

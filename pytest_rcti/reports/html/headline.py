"""The outcome of a run in one or two sentences."""

from collections.abc import Sequence

from ...models import Run
from ..pairs import Pair


def format_headline(run: Run, pairs: Sequence[Pair]) -> str:
    """Return a summary of the crashed tests and of the gates' results."""
    if not run.broken:
        return _format_gate_outcome(run, pairs)
    return (
        f"{_format_quantity(len(run.broken), 'test')} crashed. {_format_gate_outcome(run, pairs)}"
    )


def _format_gate_outcome(run: Run, pairs: Sequence[Pair]) -> str:
    defences = _format_quantity(len(pairs), "defence")
    if failed_count := sum(pair.failed for pair in pairs):
        return f"{failed_count} of {defences} failed a gate."
    if run.failures or any(measurement.failures for measurement in run.measurements):
        return "A gate failed."
    return f"{defences}, and no gate failed." if pairs else "No pair was compared."


def _format_quantity(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"

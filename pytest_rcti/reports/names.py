"""Short display names for tests, and their natural sort order."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..formatting import escape_control_characters
from ..models import Parameter

NUMBER_PATTERN = re.compile(r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)", re.ASCII)
# pytest joins parameter ids with hyphens. The hyphen in 1e-05 is not a separator.
_ID_SEPARATOR = re.compile(r"(?<!\de)-")


class NodeName(NamedTuple):
    """The parts of a node id, with control characters escaped."""

    module: str
    function: str
    param_ids: tuple[str, ...]

    @property
    def local_name(self) -> str:
        """The name without its module."""
        return f"{self.function}[{'-'.join(self.param_ids)}]" if self.param_ids else self.function

    def format_relative_to(self, module: str) -> str:
        """Return the name, without its module if that is `module`."""
        return self.local_name if self.module == module else str(self)

    def __str__(self) -> str:
        return f"{self.module}::{self.local_name}" if self.module else self.local_name


def build_common_name(nodeids: Sequence[str]) -> NodeName:
    """Return one test's name, or for several repeats the parts that their node ids share."""
    names = [_parse_nodeid(escape_control_characters(nodeid)) for nodeid in nodeids]
    if len(names) == 1:
        return names[0]
    param_ids = names[0].param_ids
    prefix_length, suffix_length = _count_common_ids(names, min_remaining=0)
    common_ids = param_ids[:prefix_length] + param_ids[len(param_ids) - suffix_length :]
    return names[0]._replace(param_ids=common_ids)


def shorten_names(baseline: NodeName, defences: Sequence[NodeName]) -> tuple[str, list[str]]:
    """Move what the rows of a table share into its title.

    Returns:
        The title, and the row labels of `baseline` and then of each of `defences`.
    """
    names, first = [baseline, *defences], defences[0]
    if any(name.module != first.module for name in defences):
        return f"against {baseline}", [baseline.local_name, *map(str, defences)]
    baseline_label = baseline.format_relative_to(first.module)
    common_name, labels = first.module, [name.local_name for name in names]
    if _are_parametrizations(names):
        common_name = str(first._replace(param_ids=()))
        labels = ["-".join(name.param_ids) for name in _strip_common_ids(names, min_remaining=1)]
    elif len(defences) > 1 and _are_parametrizations(defences):
        common_name = str(first._replace(param_ids=()))
        labels = [baseline.local_name, *("-".join(name.param_ids) for name in defences)]
    elif baseline.module == first.module and all(name.param_ids for name in names):
        # The title has the baseline's parameters, so the rows need only those that differ.
        labels = [name.local_name for name in _strip_common_ids(names, min_remaining=0)]
    if len(set(labels)) < len(labels) or not all(labels):
        labels = [baseline_label, *(name.local_name for name in defences)]
    return f"{common_name if len(defences) > 1 else first} against {baseline_label}", labels


def add_parameter_names(
    labels: Sequence[str], params_by_row: Sequence[Mapping[str, Parameter]]
) -> list[str]:
    """Write each label that is only the value of a numeric parameter as `name=value`.

    A parameter counts as numeric if it is a number in any row, so `eps=None` matches `eps=0.1`.
    """
    rows = [
        (label, _find_parameter(label, params))
        for label, params in zip(labels, params_by_row, strict=True)
    ]
    numeric_names = {name for label, name in rows if name and NUMBER_PATTERN.fullmatch(label)}
    return [f"{name}={label}" if name in numeric_names else label for label, name in rows]


def make_sort_key(nodeid: str, params: Mapping[str, Parameter]) -> tuple[Any, ...]:
    """Return a key that sorts parameters, and numbers within names, numerically."""
    values = [
        (0, value) if isinstance(value, int | float) else (1, _split_numbers(str(value)))
        for value in params.values()
    ]
    return _split_numbers(nodeid.partition("[")[0]), values, _split_numbers(nodeid)


def _find_parameter(label: str, params: Mapping[str, Parameter]) -> str | None:
    names = [name for name, value in params.items() if str(value) == label]
    return escape_control_characters(names[0]) if len(names) == 1 else None


def _split_numbers(text: str) -> list[str | float]:
    parts = NUMBER_PATTERN.split(text)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def _parse_nodeid(nodeid: str) -> NodeName:
    module, _, local_name = nodeid.partition("::") if "::" in nodeid else ("", "", nodeid)
    function, bracket, suffix = local_name.partition("[")
    if not (bracket and suffix.endswith("]")):
        return NodeName(module, local_name, ())
    return NodeName(module, function, tuple(_ID_SEPARATOR.split(suffix[:-1])))


def _are_parametrizations(names: Sequence[NodeName]) -> bool:
    """Return True if all `names` are parametrizations of one function."""
    functions = {(name.module, name.function) for name in names}
    return len(functions) == 1 and all(name.param_ids for name in names)


def _strip_common_ids(names: Sequence[NodeName], min_remaining: int) -> list[NodeName]:
    prefix_length, suffix_length = _count_common_ids(names, min_remaining)
    return [
        name._replace(param_ids=name.param_ids[prefix_length : len(name.param_ids) - suffix_length])
        for name in names
    ]


def _count_common_ids(names: Sequence[NodeName], min_remaining: int) -> tuple[int, int]:
    """Count the leading and trailing ids that all names share, leaving `min_remaining` in each."""

    def is_common(index: int) -> bool:
        return len({name.param_ids[index] for name in names}) == 1

    max_length = min(len(name.param_ids) for name in names) - min_remaining
    prefix_length = suffix_length = 0
    while prefix_length < max_length and is_common(prefix_length):
        prefix_length += 1
    while prefix_length + suffix_length < max_length and is_common(-1 - suffix_length):
        suffix_length += 1
    return prefix_length, suffix_length

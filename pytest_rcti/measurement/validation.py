"""Direct evidence that a target does not do its work in every call."""

import inspect
import io
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

from ..errors import InputError

_MAX_INSPECTED_ELEMENTS = 8
_CACHE_TYPE = type(cache(int))
_ASYNC_MESSAGE = (
    "the target is async, so calling it does none of its work. "
    "Run it to completion, as in rcti(lambda: asyncio.run(target()))"
)


class TargetState(NamedTuple):
    """The state of a target's `functools` cache and of its iterator arguments."""

    cache_hits: int
    cache_misses: int
    exhausted_iterator_count: int


def check_target(target: Any) -> None:
    """Raise InputError if `target` is async."""
    if inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target):
        raise InputError(_ASYNC_MESSAGE)


def check_result(result: Any) -> None:
    """Raise InputError if `result`, or one of its first elements, holds unfinished work."""
    elements = result.values() if type(result) is dict else result
    is_container = type(result) in (tuple, list, dict)
    for value in (result, *(islice(elements, _MAX_INSPECTED_ELEMENTS) if is_container else ())):
        _check_value(value)


def inspect_target(
    target: Any, args: Sequence[object], kwargs: Mapping[str, object]
) -> TargetState:
    """Read the state without changing it."""
    arguments = [*args, *kwargs.values()]
    while isinstance(target, partial):
        arguments += [*target.args, *target.keywords.values()]
        target = target.func
    function = target.__func__ if inspect.ismethod(target) else target
    hits, misses, *_ = function.cache_info() if type(function) is _CACHE_TYPE else (0, 0)
    return TargetState(hits, misses, _count_exhausted_iterators(arguments))


def describe_skipped_work(before: TargetState, after: TargetState) -> str | None:
    """Return the cause and the remedy, from the states around two or more calls."""
    if after.exhausted_iterator_count > before.exhausted_iterator_count:
        return (
            "the target exhausts an iterator argument, so later calls have no input. Pass a list, "
            "or create the iterator inside the target"
        )
    if after.cache_hits > before.cache_hits:
        return (
            "the target is a cached function, so its cache answers the calls. Measure the "
            "function beneath the cache, as in rcti(f.__wrapped__)"
        )
    return None


def _count_exhausted_iterators(arguments: Iterable[object]) -> int:
    return sum(
        inspect.getgeneratorstate(argument) == inspect.GEN_CLOSED
        if inspect.isgenerator(argument)
        else isinstance(argument, Iterator) and not operator.length_hint(argument, 1)
        for argument in arguments
    )


def _check_value(value: Any) -> None:
    value_type = type(value)
    if value_type.__module__ == "unittest.mock":  # A mock has every attribute.
        return
    if inspect.iscoroutine(value):
        value.close()
    if inspect.isasyncgen(value) or (inspect.isawaitable(value) and _is_pending(value, "done")):
        raise InputError(_ASYNC_MESSAGE)
    # An iterator that knows its length iterates over results that already exist.
    is_lazy_iterator = (
        isinstance(value, Iterator)
        and not isinstance(value, io.IOBase)
        and not hasattr(value_type, "__length_hint__")
    )
    is_future = hasattr(value_type, "add_done_callback") and _is_pending(value, "done")
    is_pool_result = hasattr(value_type, "successful") and _is_pending(value, "ready")
    is_lazy_frame = hasattr(value_type, "__dask_graph__") or value_type.__name__ == "LazyFrame"
    if is_lazy_iterator or is_future or is_pool_result or is_lazy_frame:
        raise InputError(
            f"the target returns a lazy {value_type.__name__}, whose work is done after the "
            "metered call. Finish it inside the target, as in rcti(lambda: list(target())) for a "
            "generator or an iterator, or rcti(lambda: target().result()) for a future"
        )


def _is_pending(value: object, method_name: str) -> bool:
    return not getattr(value, method_name, bool)()

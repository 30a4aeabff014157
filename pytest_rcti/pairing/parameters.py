"""Convert test parameters to hashable keys, for pairing in linear time, and to JSON values."""

import dataclasses
import math
from collections.abc import Hashable, Mapping, Set
from contextlib import suppress
from enum import Enum
from typing import Any

from ..models import Parameter

_MAX_TEXT_LENGTH = 200


def make_hashable_key(value: Any) -> Hashable:
    """Return a key that is equal for equal values, including arrays and tensors.

    Objects without `__eq__`, such as models, are compared by identity.
    """
    if isinstance(value, bool) or (isinstance(value, float) and value != value):
        return (bool, repr(value))  # Distinguishes True from 1; NaN equals NaN.
    if isinstance(value, list | tuple):
        return tuple(map(make_hashable_key, value))
    if isinstance(value, Mapping):
        return frozenset((name, make_hashable_key(element)) for name, element in value.items())
    if isinstance(value, Set):
        return frozenset(value)
    if not isinstance(value, type):
        if hasattr(value, "tolist") and hasattr(value, "reshape"):
            return _EqualityKey(value) if value.shape else make_hashable_key(value.tolist())
        if dataclasses.is_dataclass(value) and type(value).__eq__ is not object.__eq__:
            field_names = [field.name for field in dataclasses.fields(value) if field.compare]
            return (
                id(type(value)),
                *(make_hashable_key(getattr(value, name)) for name in field_names),
            )
    try:
        hash(value)
    except TypeError:
        return _EqualityKey(value)
    return value  # type: ignore[no-any-return]


class _EqualityKey:
    """A hashable wrapper for a value whose `==` may be element-wise or may raise."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.fingerprint: Hashable = id(type(value))
        with suppress(AttributeError, TypeError, RuntimeError):  # Not a dense array.
            flat = value.reshape(-1)
            self.fingerprint = (
                tuple(value.shape),
                make_hashable_key(flat[:: len(flat) // 16 + 1].tolist()),
            )

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _EqualityKey) or self.fingerprint != other.fingerprint:
            return False
        if self.value is other.value:
            return True
        try:
            is_equal = self.value == other.value
            return bool(is_equal.all(axis=None) if hasattr(is_equal, "all") else is_equal)
        except (TypeError, ValueError, RuntimeError):
            return False


def serialize_parameters(
    params: Mapping[str, Any], indices: Mapping[str, int]
) -> dict[str, Parameter]:
    """Return `params` as JSON scalars.

    Any other value is replaced as in a pytest id: by its `__name__`, or by the parameter's name
    and its index in `indices`.
    """
    serialized: dict[str, Parameter] = {}
    for name, value in params.items():
        if getattr(value, "shape", None) == () and hasattr(value, "item"):
            value = value.item()
        if isinstance(value, Enum) or (isinstance(value, float) and not math.isfinite(value)):
            value = str(value)
        if not isinstance(value, Parameter):
            object_name = getattr(value, "__name__", None)
            value = (
                object_name if isinstance(object_name, str) else f"{name}{indices.get(name, '')}"
            )
        serialized[name] = value[:_MAX_TEXT_LENGTH] if isinstance(value, str) else value
    return serialized

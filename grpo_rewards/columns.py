"""The values of a data set's columns, whichever library held them."""

from typing import Any


def plain(value: Any) -> Any:
    """The value as TRL would pass it: arrays, tensors and tuples are lists, and NaN, the null of pandas, is `None`."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, float) and value != value:
        return None
    return list(value) if isinstance(value, tuple) else value

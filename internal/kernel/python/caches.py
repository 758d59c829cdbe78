"""Saves what a function under lru_cache remembers, so that it is not called for that again.

Python has no way to list a cache, so this reads it as the garbage collector does.
"""

import functools
import gc
from typing import Any

Entry = tuple[list[Any], dict[str, Any], object]  # the arguments, the keywords and the result

KIND = type(functools.lru_cache(len))


def entries(cached: Any) -> list[Entry]:
    """Returns them with the least recently used first."""
    info = cached.cache_info()
    if not info.currsize:
        return []
    held = gc.get_referents(cached)
    *_, table = (item for item in held if type(item) is dict and item is not vars(cached))
    *_, mark = (item for item in held if type(item) is object)
    if info.maxsize is None:
        pairs = list(table.items())
    else:  # Each link of its list gives a key, a result and the link's type.
        first = next(i for i, item in enumerate(held) if any(item is key for key in table))
        links = held[first : first + 3 * info.currsize]
        pairs = list(zip(links[::3], links[1::3], strict=True))
    typed = cached.cache_parameters()["typed"]
    return [(*_arguments(key, mark, typed), result) for key, result in pairs]


def _arguments(key: Any, mark: object, typed: bool) -> tuple[list[Any], dict[str, Any]]:
    """A key has the arguments, then the mark and each keyword with its value, then any types."""
    if type(key) is not tuple:
        return [key], {}
    count = next((i for i, item in enumerate(key) if item is mark), None)
    if count is None:
        return list(key[: len(key) // 2] if typed else key), {}
    rest = key[count + 1 :]
    if typed:
        rest = rest[: (len(rest) - count) // 3 * 2]
    return list(key[:count]), dict(zip(rest[::2], rest[1::2], strict=True))

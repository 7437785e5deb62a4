"""Mutate one element of a valid JSON value."""

import copy
import json

REMOVED, DUPLICATED = "<removed>", "<doubled>"
CHANGES = [
    *(REMOVED, DUPLICATED, None, True, 0, -1, 0.5, 2**31 - 1, 2**63 - 1, 2**64, 1e308, -1e308),
    *("", "x", "\0", "nan", "é" * 5000, [], [None], [{}], {}, {"x": 1}, json.loads("[" * 80 + "]" * 80)),
]


def places(value, path=()):
    """Yield the path of every element in `value`, as a tuple of keys and indices."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def changed(content, path, change):
    """Return a copy of `content` with the element at `path` removed, duplicated or replaced by `change`."""
    parent = content = copy.deepcopy(content)
    for key in path[:-1]:
        parent = parent[key]
    if change == REMOVED:
        del parent[path[-1]]
    elif change == DUPLICATED and isinstance(parent, list):
        parent.append(parent[path[-1]])
    else:
        parent[path[-1]] = change
    return content

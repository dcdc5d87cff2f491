"""Nested containers of arrays: tuples, lists, dicts, namedtuples, dataclasses, None and registered classes.

Anything else is a leaf. Dict leaves come in insertion order, and two trees are matched by key.
"""

from functrans._src.tree.kinds import register
from functrans._src.tree.ravel import Unravel, ravel
from functrans._src.tree.selectors import map_with_path
from functrans._src.tree.structure import Structure, flatten, leaves, map, unflatten
from functrans._src.usercode import publish as _publish

__all__ = [
    "Structure",
    "Unravel",
    "flatten",
    "leaves",
    "map",
    "map_with_path",
    "ravel",
    "register",
    "unflatten",
]
_publish(__name__)

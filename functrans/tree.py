"""Nested containers of arrays: tuples, lists, dicts, namedtuples, dataclasses, None and registered classes.

Anything else is a leaf. Dict leaves come in insertion order, and two trees are matched by key.
"""

from functrans._src.tree.kinds import register
from functrans._src.tree.ravel import ravel
from functrans._src.tree.structure import Structure, flatten, leaves, map, unflatten

__all__ = ["Structure", "flatten", "leaves", "map", "ravel", "register", "unflatten"]

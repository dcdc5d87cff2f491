"""Nested containers of arrays: tuples, lists, dicts, namedtuples, dataclasses, None and registered classes.

Anything else is a leaf. Dict leaves come in insertion order, and two trees are matched by key.
"""

from functrans.tree._kinds import register
from functrans.tree._ravel import ravel
from functrans.tree._structure import Structure, flatten, leaves, map, unflatten

__all__ = ["Structure", "flatten", "leaves", "map", "ravel", "register", "unflatten"]

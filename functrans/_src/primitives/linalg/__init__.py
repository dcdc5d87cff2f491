"""Primitives on stacks of matrices."""

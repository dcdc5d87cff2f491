"""Primitives that read and write some of an array's entries."""

"""Loops and branches that stay in a Program."""

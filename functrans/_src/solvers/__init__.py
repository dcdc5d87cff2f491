"""Solvers that take the user's function. Each runs on plain arrays, and its derivative follows from a formula."""

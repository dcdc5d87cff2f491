"""The transforms that differentiate."""

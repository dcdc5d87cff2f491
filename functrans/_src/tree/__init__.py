"""Trees: the kinds of container, flattening and matching, and flat vectors."""

"""`scipy.sparse` on traced values, in a pattern that is fixed."""

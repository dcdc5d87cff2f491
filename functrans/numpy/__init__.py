"""NumPy's namespace, for code that builds arrays from traced values."""

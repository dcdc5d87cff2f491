"""The back end that writes a Program as Python over NumPy."""

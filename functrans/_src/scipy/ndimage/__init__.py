"""`scipy.ndimage` on traced values."""

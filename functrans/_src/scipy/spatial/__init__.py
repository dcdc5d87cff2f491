"""`scipy.spatial` on traced values."""

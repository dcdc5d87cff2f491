"""The traced array that the user's function holds, and NumPy's dispatch to it."""

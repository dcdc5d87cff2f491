"""The public names of `functrans.numpy`. Each is made from NumPy's own when it is first asked for."""

"""The public transforms: arguments, trees, handles and checks."""

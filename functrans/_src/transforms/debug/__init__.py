"""`debug_nans`, which checks each operation's results."""

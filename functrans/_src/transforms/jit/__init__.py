"""`jit`, and its cache of compiled Programs."""

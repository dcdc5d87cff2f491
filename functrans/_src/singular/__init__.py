"""Derivatives at singular points, where strong zeros and the conventions at kinks may give a wrong number.

1. Each primitive declares its ties. A derivative runs as usual, and an alarm rings if it meets one.
2. `checks` then asks whether any tie opens, that is, fails to hold at a neighbouring point. Most do not.
3. If one does, `sides` takes the derivative from each side of the point, and from `limits` where that is NaN.

`neighbours` runs a Program beside its point for all three, and `settle` is the primitive that holds them together.
"""

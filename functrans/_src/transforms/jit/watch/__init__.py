"""Noticing that a value which a compiled function captured has changed."""

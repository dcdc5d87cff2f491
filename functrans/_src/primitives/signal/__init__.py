"""Primitives along one axis of a signal: Fourier transforms, convolutions and windows."""

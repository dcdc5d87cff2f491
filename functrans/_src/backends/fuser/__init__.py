"""From a Program to a plan of fused kernels, for any target: lowering -> placement -> expressions -> fusion."""

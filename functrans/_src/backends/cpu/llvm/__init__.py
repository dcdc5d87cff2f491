"""Writing kernels as LLVM text, and compiling that to machine code."""

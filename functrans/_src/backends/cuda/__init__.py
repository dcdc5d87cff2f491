"""The CUDA back end, which compiles the fuser's plan for an NVIDIA GPU, through CuPy.

target -> (the fuser) -> layout -> scheduling -> emit -> compiler -> runtime -> actions
"""

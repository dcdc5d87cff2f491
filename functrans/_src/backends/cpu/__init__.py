"""The native back end, which compiles the fuser's plan to machine code for this processor.

target -> (the fuser) -> control_flow -> scheduling -> llvm.emit -> llvm.machine -> runtime
"""

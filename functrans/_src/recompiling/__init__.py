"""Running code that imports plain NumPy, `math` and SciPy on traced values, by compiling it anew as it is called.

`source` finds and checks a function's text, `syntax` puts hooks around its calls and operators, and `hooks` swaps in
the mirrors' stand-ins. Nothing shared is changed: a recompiled function has the globals and cells of its original.
"""

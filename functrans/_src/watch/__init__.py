"""What a function reads and changes, so that one run of its Python can stand for many.

`observer` sees each piece of code as it starts. `reach` then notes all that this code can read, before it can change
it, as `checks` that compare exactly. What cannot be compared is said to be so, and is never assumed to be the same.
`uses` reads bytecode, only to narrow that. `repeats` does the same for the bodies of loops and for `vmap`.
"""

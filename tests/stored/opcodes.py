"""Reading a pickle without opening it."""

import pickletools


def named_globals(pickled):
    """Each `(module, name)` that opening this pickle of protocol 4 or later would look up, in order."""
    found, memo, pushed = [], [], []
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name == "STACK_GLOBAL":
            found.append((pushed[-2], pushed[-1]))
        if opcode.name == "MEMOIZE":
            memo.append(pushed[-1])
        elif opcode.name in ("BINGET", "LONG_BINGET"):
            pushed.append(memo[argument])
        elif opcode.name != "FRAME":
            pushed.append(argument)
        if (
            isinstance(argument, bytes)
            and argument[:2] in (b"\x80\x04", b"\x80\x05")
            and argument[-1:] == b"."
        ):
            found += named_globals(argument)  # a pickle within the pickle
    return found


def own_globals(pickled):
    return [pair for pair in named_globals(pickled) if pair[0].partition(".")[0] == "functrans"]

"""Write docs/reference.md from the docstrings of the public names: `make docs`.

The page must be the same under every supported Python and NumPy. So signatures have no annotations, whose text
varies, and no docstring is inherited or made up by the standard library.
"""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import functrans
from functrans._src.transforms.custom.function import Custom
from functrans._src.transforms.jit.jitted import Jitted

PAGE = Path(__file__).with_name("reference.md")

MODULES = (
    "functrans",
    *(f"functrans.{name}" for name in ("tree", "curvature", "data", "nn", "optim", "random")),
)
SPECIAL_METHODS = ("__call__", "__matmul__")

INTRODUCTION = """\
# Reference

<!-- Written by docs/generate_reference.py. Change the docstring, and run `make docs`. -->

Every public name, with its docstring. `functrans.numpy`, `functrans.math` and `functrans.scipy` have the names of their
originals, and are listed under [supported functions](supported.md).
"""


class Source(str):
    """A default value, as it is typed."""

    def __repr__(self):
        return str(self)


def source_of(default):
    if inspect.isclass(default):
        return Source(default.__name__)
    if type(default) is int and default >= 2**16 and default.bit_count() == 1:
        return Source(f"2**{default.bit_length() - 1}")
    return Source(re.sub(r"(?<=\de-)0", "", repr(default)).replace("'", '"'))


def parameters_of(function):
    parameters = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else source_of(p.default))
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(parameters))


def call_of(name, item):
    """How `item` is called, or None for a class that users are given and do not make."""
    if not inspect.isclass(item):
        return name + parameters_of(item)
    is_made_by_users = issubclass(item, Custom) or item is functrans.curvature.Operator
    return name + parameters_of(item.__init__) if is_made_by_users else None


def docstring_of(name, item):
    # A dataclass or named tuple without a docstring is given its signature as one.
    if not item.__doc__ or item.__doc__.startswith(f"{name}("):
        raise ValueError(f"{name} is public, and needs a docstring.")
    return inspect.cleandoc(item.__doc__)


def members_of(owner, cls):
    """A paragraph for each public method and property that `cls` defines itself."""
    for name, member in vars(cls).items():
        is_public = not name.startswith("_") or (name in SPECIAL_METHODS and member.__doc__)
        if is_public and (inspect.isfunction(member) or isinstance(member, property)):
            call = name if isinstance(member, property) else call_of(name, member)
            yield f"**`{owner}.{call}`**: {docstring_of(name, member)}"


def entry(name, item):
    yield f"### `{name}`"
    if item.__name__ != name:
        yield f"Another name for `{item.__name__}`."
        return
    if call := call_of(name, item):
        yield f"```text\n{call}\n```"
    yield docstring_of(name, item)
    if dataclasses.is_dataclass(item):
        yield f"Fields: {', '.join(f'`{field.name}`' for field in dataclasses.fields(item))}."
    if inspect.isclass(item):
        yield from members_of(name, item)
    if item is functrans.jit:
        yield from members_of("jit(f)", Jitted)


def section(path):
    module = importlib.import_module(path)
    yield f"## `{path}`"
    yield docstring_of(path, module)
    for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
        if not inspect.ismodule(item := getattr(module, name)):
            yield from entry(name, item)


def reference():
    contents = " · ".join(f"[`{path}`](#{path.replace('.', '')})" for path in MODULES)
    paragraphs = [paragraph for path in MODULES for paragraph in section(path)]
    return "\n\n".join([INTRODUCTION.rstrip(), contents, *paragraphs]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")

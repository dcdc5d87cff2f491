"""Write docs/supported.md from the registries: `make docs`.

Releases of Python, NumPy and SciPy differ in their names. An entry whose name the installed release lacks is kept, so
the page is the same whichever release writes it.
"""

import importlib
import math
import re
import textwrap
from pathlib import Path

import numpy as np

import functrans.math
import functrans.scipy
from functrans._src.array.dispatch import FUNCTIONS, UFUNC_METHODS
from functrans._src.array.handle import TracedArray
from functrans._src.functions.methods import Fallback
from functrans._src.primitives import BY_UFUNC

PAGE = Path(__file__).with_name("supported.md")

NUMPY_MODULES = ("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.scimath", "numpy.lib.stride_tricks")
# Functions that make arrays are handed over only when they are given `like=`.
DISPATCHING = (np.ufunc, type(np.sum))

INTRODUCTION = """\
# Supported functions

<!-- Written by docs/generate_supported.py. Run `make docs` after registering a function. -->

Each name here takes traced values in both modes, at higher order, and under `jit` and `vmap`, if the installed
NumPy or SciPy has it. Queries such as `argsort` give results without a derivative. Results whose size depends
on the data [cannot be batched](numpy.md#results-that-depend-on-the-data).

Any other function, or a keyword that is not handled, raises a `FunctransError` that names it. Of the functions
that NumPy dispatches, that leaves those for dates, strings and files. `functrans.numpy` adds the
[functions that NumPy does not dispatch](numpy.md#functransnumpy), and [a custom rule](custom-rules.md) adds any other.
"""

PREFACES = {
    "numpy": "Ufuncs also have the methods " + ", ".join(f"`{name}`" for name in sorted(UFUNC_METHODS)) + ".",
    "numpy.lib.scimath": "Also known as `numpy.emath`.",
    "numpy.ndarray": "The methods and attributes of a traced array, beside its operators and indexing.",
    "math": "Use [`traceable`](traceable.md), or import `functrans.math`. Its other names are `math`'s own.",
    "scipy.special": "Use [`traceable`](traceable.md), or import this and the modules below from `functrans.scipy`. "
    "SciPy's own ufuncs work as they are.",
    "scipy.sparse": "See [sparse matrices](numpy.md#sparse-matrices).",
    "scipy.integrate": "[Solvers](solvers.md#odes) has the keywords that are refused.",
    "scipy.optimize": "[Solvers](solvers.md#roots-and-minima) has the keywords that are refused.",
}


def find(path):
    return np.ndarray if path == "numpy.ndarray" else importlib.import_module(path)


def is_replaced(name, function):
    return not name.startswith("_") and getattr(functrans.math, name) is not function


def registered():
    """For each module or class, the names that take traced values, each with its limits or ""."""
    sections = {}
    for path in NUMPY_MODULES:
        functions = {name: f for name, f in vars(find(path)).items() if isinstance(f, DISPATCHING)}
        sections[path] = {name: "" for name, f in functions.items() if f in FUNCTIONS or f in BY_UFUNC}
    own = [name for name, item in vars(TracedArray).items() if not isinstance(item, Fallback)]
    sections["numpy.ndarray"] = {name: "" for name in own if hasattr(np.ndarray, name)}
    sections["math"] = {name: "" for name, f in vars(math).items() if is_replaced(name, f)}
    sections |= {f"scipy.{module}": names for module, names in functrans.scipy.differentiable().items()}
    return {
        path: {name: limits for name, limits in names.items() if not name.startswith("_")}
        for path, names in sections.items()
    }


def listed(page):
    """The entries on a page, in the form that `registered` gives."""
    sections = {}
    for path, body in re.findall(r"^## ([\w.]+)\n(.*?)(?=^## |\Z)", page, re.DOTALL | re.MULTILINE):
        names = " ".join(re.findall(r"^```text\n(.*?)^```", body, re.DOTALL | re.MULTILINE)).split()
        sections[path] = dict.fromkeys(names, "") | dict(
            re.findall(r"^\| `(\w+)` \| (.*) \|$", body, re.MULTILINE)
        )
    return sections


def section(path, entries):
    entries = dict(sorted(entries.items(), key=lambda entry: entry[0].lower()))
    free = textwrap.fill(" ".join(name for name, limits in entries.items() if not limits), 110)
    rows = "\n".join(f"| `{name}` | {limits} |" for name, limits in entries.items() if limits)
    parts = [
        f"## {path}",
        PREFACES.get(path),
        free and f"```text\n{free}\n```",
        rows and f"| name | limits |\n|---|---|\n{rows}",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def updated(page):
    before, sections = listed(page), []
    for path, entries in registered().items():
        installed = vars(find(path))
        absent = {name: limits for name, limits in before.get(path, {}).items() if name not in installed}
        sections.append(section(path, absent | entries))
    return "\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text("utf-8") if PAGE.exists() else ""), "utf-8")

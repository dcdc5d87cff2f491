"""Print a benchmark's results as Markdown, and under `--write` save them in their region of docs/performance.md.

A region runs from `<!-- name -->` to `<!-- end -->`. It ends with the machine that measured it.
"""

import contextlib
import io
import os
import platform
import re
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import functrans

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
WRITE_HELP = "save the figures in docs/performance.md"


class Echo(io.StringIO):
    """Keeps what is printed, and shows it at once."""

    def write(self, text):
        print(text, end="", file=sys.__stdout__, flush=True)
        return super().write(text)


def machine(packages):
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    processor = model[1] if model else platform.machine()
    load = f", at a load average of {os.getloadavg()[1]:.1f}" if hasattr(os, "getloadavg") else ""
    versions = [f"functrans {functrans.__version__}", f"Python {platform.python_version()}"]
    for package in ("NumPy", "llvmlite", *packages):
        with contextlib.suppress(PackageNotFoundError):
            versions.append(f"{package} {version(package)}")
    computer = f"{os.cpu_count()} cores ({processor}) under {platform.system()}{load}"
    return f"*Measured on {computer}, with {', '.join(versions)}.*"


def around(name):
    """The page's text before and after what the region holds."""
    before, start, rest = PAGE.read_text("utf-8").partition(f"<!-- {name} -->\n")
    if not start:
        sys.exit(f"{PAGE} has no region <!-- {name} -->")
    return before + start, rest[rest.index("<!-- end -->") :]


@contextlib.contextmanager
def region(name, write, packages=()):
    """If `write`, what the block prints replaces the region. A block that raises leaves the page as it was."""
    around(name)  # fails before the measuring, if at all
    with contextlib.redirect_stdout(Echo()) as printed:
        yield
    footer = machine(packages)
    print(f"\n{footer}\n", flush=True)
    if write:
        before, after = around(name)
        PAGE.write_text(f"{before}\n{printed.getvalue().strip()}\n\n{footer}\n\n{after}", "utf-8")

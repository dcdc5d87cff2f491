"""The manual's code runs, and its links lead somewhere."""

import importlib
import inspect
import re
import runpy

import pytest

from tests.checkout import ROOT, STANDIN, run_script
from tests.laws import CUDA, ON_GPU

PAGES = [
    *(ROOT / f"{name}.md" for name in ("README", "CONTRIBUTING", "CHANGELOG")),
    *sorted(ROOT.glob("docs/*.md")),
]
MODULES = ("", ".tree", ".curvature", ".data", ".nn", ".optim", ".random")


def python_of(text):
    """A page's Python blocks as one script, in which each line keeps its number."""
    lines, indent = [], None
    for line in text.splitlines():
        if line.strip().startswith("```"):
            indent = line.index("`") if line.strip() == "```python" else None
            lines.append("")
        else:
            lines.append("" if indent is None else line[indent:])
    return "\n".join(lines)


def prose_of(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def links_of(text):
    """The file, relative to the page, and the anchor of each link within the checkout. Either may be ""."""
    links = re.findall(r"\]\(([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose_of(text)))
    return [(file, anchor) for file, anchor in links if ":" not in file]


def anchors_of(text):
    headings = re.findall(r"^#+ (.*)", prose_of(text), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_only_python_blocks_are_taken():
    text = "a\n```python\nx = 1\n```\n```sh\nmake\n```\n- b\n  ```python\n  y = 2\n  ```"
    assert python_of(text).split("\n") == ["", "", "x = 1", *[""] * 6, "y = 2", ""]


def test_only_relative_links_are_taken():
    text = "[a](a.md#top), [`b`](../b.py), [c](https://c.example), [d](#d), `rules[0](x)`"
    assert links_of(text) == [("a.md", "top"), ("../b.py", ""), ("", "d")]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda page: page.name
)
def test_code_runs(page, tmp_path):
    # A file, so that errors can quote the user's line and functions pickle by name.
    script = tmp_path / f"page_{page.stem}.py"
    script.write_text(python_of(page.read_text("utf-8")), "utf-8")
    needs_cupy = "import cupy" in script.read_text("utf-8")
    if needs_cupy and not CUDA:
        pytest.skip("needs a GPU, or the stand-in")
    run_script(script, tmp_path, *[STANDIN] * (needs_cupy and not ON_GPU))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in links_of(page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target.read_text("utf-8"))


def test_the_readme_lists_every_page_and_notebook():
    linked = {ROOT / file for file, _ in links_of(PAGES[0].read_text("utf-8"))}
    assert {*PAGES[1:], *ROOT.glob("notebooks/*.ipynb")} - linked == set()


def has_docstring(item):
    # A dataclass or named tuple without a docstring is given its signature as one.
    return bool(item.__doc__) and not item.__doc__.startswith(f"{getattr(item, '__name__', '')}(")


@pytest.mark.parametrize("path", [f"functrans{module}" for module in MODULES])
def test_every_public_name_has_a_docstring_and_is_in_the_reference(path):
    module = importlib.import_module(path)
    section = (
        (ROOT / "docs" / "reference.md").read_text("utf-8").split(f"\n## `{path}`\n")[1].split("\n## ")[0]
    )
    for name in module.__all__:
        if inspect.ismodule(item := getattr(module, name)):
            continue
        body = f"::: {path}.{name}\n" if item.__name__ == name else f"Another name for [`{item.__name__}`]"
        assert f"### `{name}`\n\n{body}" in section, f"Add {name} to docs/reference.md."
        assert has_docstring(item), name
        for key, member in inspect.getmembers(item) if inspect.isclass(item) else ():
            if not key.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
                assert has_docstring(member), f"{name}.{key}"


def test_a_benchmark_replaces_only_its_own_region_and_only_when_it_finishes(tmp_path):
    region = runpy.run_path(str(ROOT / "benchmarks" / "figures.py"))["region"]
    page = region.__wrapped__.__globals__["PAGE"] = tmp_path / "page.md"
    page.write_text(text := "<!-- a -->\nkept\n<!-- end -->\n<!-- b -->\nold\n<!-- end -->\nafter\n")
    with region("b", write=False):
        print("new")
    with pytest.raises(ZeroDivisionError), region("b", write=True):
        print(1 / 0)
    assert page.read_text("utf-8") == text
    with region("b", write=True):
        print("new")
    assert re.fullmatch(text.replace("old", r"\nnew\n\n\*Measured on .*\n"), page.read_text("utf-8"))


@pytest.fixture(scope="module")
def updated():
    return runpy.run_path(str(ROOT / "docs" / "generate_supported.py"))["updated"]


def test_list_of_supported_functions_is_current(updated):
    page = (ROOT / "docs" / "supported.md").read_text("utf-8")
    assert updated(page) == page, "Run `make docs`."


def test_list_follows_the_registry_and_keeps_names_from_other_releases(updated):
    names = updated("## numpy\n```text\nbusday_count from_another_release\n```\n").split()
    assert "tanh" in names and "from_another_release" in names and "busday_count" not in names

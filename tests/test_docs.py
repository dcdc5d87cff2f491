"""The manual's code runs, and its links lead somewhere."""

import re
import runpy

import pytest

from tests.checkout import ROOT, run_script

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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


def links_of(text):
    """The files that a page links to, relative to it."""
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.DOTALL)
    return [link for link in re.findall(r"\]\(([^)#\s]+)[^)]*\)", prose) if ":" not in link]


def test_only_python_blocks_are_taken():
    text = "a\n```python\nx = 1\n```\n```sh\nmake\n```\n- b\n  ```python\n  y = 2\n  ```"
    assert python_of(text).split("\n") == ["", "", "x = 1", *[""] * 6, "y = 2", ""]


def test_only_relative_links_are_taken():
    text = "[a](a.md#top), [`b`](../b.py), [c](https://c.example), [d](#d), `rules[0](x)`"
    assert links_of(text) == ["a.md", "../b.py"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs(page, tmp_path):
    # A file, so that errors can quote the user's line and functions pickle by name.
    script = tmp_path / f"page_{page.stem}.py"
    script.write_text(python_of(page.read_text("utf-8")), "utf-8")
    run_script(script, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert [link for link in links_of(page.read_text("utf-8")) if not (page.parent / link).exists()] == []


@pytest.fixture(scope="module")
def updated():
    return runpy.run_path(str(ROOT / "docs" / "generate_supported.py"))["updated"]


def test_list_of_supported_functions_is_current(updated):
    page = (ROOT / "docs" / "supported.md").read_text("utf-8")
    assert updated(page) == page, "Run `make docs`."


def test_list_follows_the_registry_and_keeps_names_from_other_releases(updated):
    names = updated("## numpy\n```text\nbusday_count from_another_release\n```\n").split()
    assert "tanh" in names and "from_another_release" in names and "busday_count" not in names

"""A MkDocs hook that gives the site the checkout's layout, so that the same relative links work in both.

The README is the home page. Each notebook, script or folder that a page links to becomes a page too.
"""

import json
import re
from pathlib import Path

from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
LINK = re.compile(r"\]\(([^)#:\s]+)(?:#[^)\s]*)?\)")
ENTRY = re.compile(r"^(#+) `(.+)`\n\n(::: .+)$(?!\n )", re.MULTILINE)


class Rendered(File):
    """A page that keeps the name of the file that it shows, so that links to the file lead to it."""

    def is_documentation_page(self):
        return True


def fenced(text, language):
    return f"````{language}\n{''.join(text).rstrip()}\n````"


def output_markdown(output):
    shown = output.get("data", {"text/plain": output.get("text", "")})
    if "image/png" in shown:
        return f"![A plot](data:image/png;base64,{''.join(shown['image/png']).strip()})"
    return fenced(shown["text/plain"], "{ .text .output .no-copy }")


def notebook_blocks(path):
    for cell in json.loads(path.read_text("utf-8"))["cells"]:
        yield fenced(cell["source"], "python") if cell["cell_type"] == "code" else "".join(cell["source"])
        yield from map(output_markdown, cell.get("outputs", []))
    yield f"To run this notebook, open `{path.relative_to(ROOT).as_posix()}` in the checkout."


def markdown_of(path):
    if path.suffix == ".md":
        return path.read_text("utf-8")
    if path.suffix == ".ipynb":
        return "\n\n".join(notebook_blocks(path))
    if path.is_dir():
        names = sorted(child.name for child in path.glob("[!_.]*") if child.is_file())
        body = "\n".join(f"- [`{name}`]({path.name}/{name})" for name in names)
    else:
        body = fenced(path.read_text("utf-8"), path.suffix[1:] or "text")
    return f"---\nsearch:\n  exclude: true\n---\n# `{path.relative_to(ROOT).as_posix()}`\n\n{body}"


def on_files(files, config):
    ours = [file for file in files if file.src_dir == config.docs_dir]
    site = Files([file for file in files if file not in ours])
    waiting = [ROOT / "README.md", *(Path(f.abs_src_path) for f in ours if f.inclusion.is_included())]
    while waiting:
        path = waiting.pop().resolve()
        # MkDocs reports a link that leads nowhere.
        if not path.exists() or (name := path.relative_to(ROOT).as_posix()) in site.src_uris:
            continue
        is_asset = path.suffix in (".css", ".png", ".svg")
        file = (File if is_asset else Rendered)(name, str(ROOT), config.site_dir, config.use_directory_urls)
        file.inclusion = InclusionLevel.INCLUDED if path.suffix == ".md" else InclusionLevel.NOT_IN_NAV
        site.append(file)
        if not is_asset:
            file.content_string = markdown_of(path)
            waiting += [path.parent / link for link in LINK.findall(file.content_string)]
    return site


def on_page_markdown(markdown, **kwargs):
    """mkdocstrings shows a signature only under a heading of its own. That replaces ours, whose anchor stays."""
    anchors = []

    def entry(match):
        level, name, directive = match.groups()
        anchor = re.sub(r"\W", "", name).lower()
        suffix = f"-{anchors.count(anchor)}" if anchor in anchors else ""
        anchors.append(anchor)
        options = f"{{heading_level: {len(level)}, heading: '{name}', toc_label: '{name}'}}"
        return f'<div id="{anchor}{suffix}"></div>\n\n{directive}\n    options: {options}'

    return ENTRY.sub(entry, markdown)

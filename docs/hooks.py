"""MkDocs hooks, which let the same Markdown work on GitHub and in the built site."""

import re
from importlib import import_module
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

DOCS = Path(__file__).parent
ROOT = DOCS.parent
LINK_OUT_OF_DOCS = re.compile(r"\]\(\.\./([^)#]+)")
LANGUAGES = {".py": "python", ".pyi": "python", ".html": "jinja", ".md": "jinja", ".po": "po", ".pot": "po"}
# An app also holds the library's own parts, which users have no need of.
APP_OPTIONS = """
    options:
      filters:
        - ^a?(drain|deliveries|export|forget|forget_tenant|cancel|report)$
        - ^(activate|batch|close|devices|failed|migrate|queues|sandbox|scheduler)$
        - ^(suppressions|tenant_preferences|vapid_public_key)$"""


def on_config(config):
    """The navigation is the index page: its headings, and the link that starts each row of its tables."""
    config.nav = [{"Home": "index.md"}]
    for line in (DOCS / "index.md").read_text("utf-8").splitlines():
        if line.startswith("## "):
            group = pages = []
            config.nav.append({line.removeprefix("## "): group})
        elif line.startswith("### "):
            pages = []
            group.append({line.removeprefix("### "): pages})
        elif row := re.match(r"\| \[(.+?)\]\((.+?)\)", line):
            title, target = row.groups()
            pages.append({title: _page_name(target[3:]) if target.startswith("../") else target})
    config.nav = [entry for entry in config.nav if all(entry.values())]


def on_files(files, config):
    """A file or folder outside docs/ that a page links to becomes a page too."""
    targets = {target for page in DOCS.glob("*.md") for target in LINK_OUT_OF_DOCS.findall(page.read_text("utf-8"))}
    for target in sorted(targets):
        if (path := ROOT / target).exists():  # MkDocs reports the link otherwise
            text = path.read_text("utf-8").replace("](docs/", "](") if path.suffix == ".md" else _listing(path)
            files.append(File.generated(config, _page_name(target), content=text, inclusion=InclusionLevel.NOT_IN_NAV))


def on_page_markdown(markdown, **_):
    markdown = LINK_OUT_OF_DOCS.sub(lambda link: f"]({_page_name(link[1])}", markdown)
    markdown = re.sub(r"<!-- exports: (\S+) -->", lambda marker: _exports(marker[1]), markdown)
    markdown = re.sub(r"<!-- file: (\S+) -->\n(`{3,}\w+)", r'\2 title="\1"', markdown)
    # In a table, GitHub needs a backslash before a bar in code, and Python-Markdown would show it.
    return re.sub(r"(?m)^\|.*", lambda row: re.sub(r"`[^`]*`", lambda c: c[0].replace(r"\|", "|"), row[0]), markdown)


def _page_name(target):
    return target.removesuffix(".md").strip("/").replace("/", "-") + ".md"


def _listing(path):
    parts = [f"---\nsearch:\n  exclude: true\n---\n# {path.relative_to(ROOT).as_posix()}"]
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.suffix in LANGUAGES and (text := file.read_text("utf-8")):
            name = file.relative_to(path).as_posix() if path.is_dir() else file.name
            parts.append(f"## `{name}`\n\n````{LANGUAGES[file.suffix]}\n{text}````")
    return "\n\n".join(parts)


def _exports(module):
    names = sorted(import_module(module).__all__, key=str.lower)
    return "\n\n".join(f"::: {module}.{name}{APP_OPTIONS if name == 'App' else ''}" for name in names)

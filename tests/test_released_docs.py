"""The examples of each released manual run unchanged against today's code.

A page is run only if it has an example that today's manual lacks, because test_docs.py runs the others.
"""

import subprocess

import pytest

from tests import test_docs
from tests.test_docs import BLOCK, ROOT, WITH_EXAMPLES

RELEASES = {"0.1.0": "6e8828f"}


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, encoding="utf-8", check=True).stdout


def examples_in(page):
    return {(name, code) for name, _, language, code in BLOCK.findall(page) if name or language == "python"}


def changed_pages(commit):
    """The released text of each page with an example that no page has today, by path."""
    today = set().union(*(examples_in(page.read_text("utf-8")) for page in WITH_EXAMPLES))
    paths = git("diff", "--name-only", "--no-renames", "--diff-filter=DM", commit, "--", "README.md", "docs/*.md")
    pages = {path: git("show", f"{commit}:{path}") for path in paths.splitlines()}
    return {path: text for path, text in pages.items() if "```python" in text and examples_in(text) - today}


def cases():
    for version, commit in RELEASES.items():
        try:
            pages = changed_pages(commit)
        except (OSError, subprocess.CalledProcessError):
            yield pytest.param(commit, None, id=version)
        else:
            yield from (pytest.param(commit, text, id=f"{version}-{path}") for path, text in pages.items())


@pytest.mark.parametrize(("commit", "text"), list(cases()))
@pytest.mark.processes
def test_the_examples_of_a_released_page_still_run(commit, text, tmp_path):
    if text is None:
        pytest.skip(f"git cannot read the commit {commit}. Use a clone with its history (git fetch --unshallow).")
    page = tmp_path / "page.md"
    page.write_text(text, "utf-8")
    test_docs.test_the_examples_of_a_page_run_as_one_script(page, tmp_path)

"""Jinja's source is scanned here: for the blocks that are taken as written, and for lines that hold only statements."""

import re

RAW = r"\{%[-+]?\s*raw\s*[-+]?%\}"
RAW_BLOCK = rf"{RAW}.*?\{{%[-+]?\s*endraw\s*[-+]?%\}}"
_TRANS = r"\{%[-+]?\s*trans\b"
VERBATIM = rf"{RAW_BLOCK}|{_TRANS}.*?\{{%[-+]?\s*endtrans\s*[-+]?%\}}"
"""A translated block must stay as it is too, since its text is the key to the catalog."""

_SKIPPED = rf"{VERBATIM}|(?:{RAW}|{_TRANS}).*"
_STATEMENT = r"(?:\{%(?![-+]?\s*(?:trans|pluralize|endtrans|raw)\b)(?:(?!%\}).)*+%\}|\{#(?:(?!#\}).)*+#\})"
_UNCLOSED = r"\{#(?!.*?#\}).*|\{%(?!.*?%\}).*"
_LINE = re.compile(rf"{_SKIPPED}|^[ \t]*+((?:{_STATEMENT}[ \t]*)+)\n|{_UNCLOSED}", re.DOTALL | re.MULTILINE)
_BLOCK_TAG = re.compile(rf"{_SKIPPED}|\{{#.*?(?:#\}}|\Z)|\{{%([-+]?)\s*(for|if|elif|else|endfor|endif)\b", re.DOTALL)


def without_statement_lines(source: str) -> str:
    """Drop those lines, but for where `-` controls the whitespace. `trim_blocks` would also join lines of text."""
    controlled = _controlled_tags(source)

    def drop(found: re.Match[str]) -> str:
        statements = (found[1] or "").rstrip()
        if not statements or statements[2] == "-" or statements[-3] == "-" or found.start(1) in controlled:
            return found[0]
        # The line break moves into a comment, so errors keep their line numbers.
        return statements + "{#\n#}"

    return _LINE.sub(drop, source)


def _controlled_tags(source: str) -> set[int]:
    """Return the places of tags whose body ends at a `{%-`. That takes the last line break, so the first stays."""
    controlled: set[int] = set()
    bodies: list[int] = []
    for tag in _BLOCK_TAG.finditer(source):
        if tag[2] in ("elif", "else", "endfor", "endif") and bodies:
            start = bodies.pop()
            if tag[1] == "-":
                controlled.add(start)
        if tag[2] in ("for", "if", "elif", "else"):
            bodies.append(tag.start())
    return controlled

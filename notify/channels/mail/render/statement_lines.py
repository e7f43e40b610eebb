"""A template's line that holds only statements leaves no line in the mail."""

import re

_STATEMENT = r"(?:\{%(?![-+]?\s*(?:trans|pluralize|endtrans|raw)\b)(?:(?!%\}).)*+%\}|\{#(?:(?!#\}).)*+#\})"
_VERBATIM = r"\{%[-+]?\s*(raw|trans)\b.*?(?:\{%[-+]?\s*end\1\s*[-+]?%\}|\Z)"
_UNCLOSED = r"\{#(?!.*?#\}).*|\{%(?!.*?%\}).*"
_LINE = re.compile(rf"{_VERBATIM}|^[ \t]*+((?:{_STATEMENT}[ \t]*)+)\n|{_UNCLOSED}", re.DOTALL | re.MULTILINE)
_BLOCK_TAG = re.compile(rf"{_VERBATIM}|\{{#.*?(?:#\}}|\Z)|\{{%([-+]?)\s*(for|if|elif|else|endfor|endif)\b", re.DOTALL)


def without_statement_lines(source: str) -> str:
    """Drop those lines, but for where `-` controls the whitespace. `trim_blocks` would also join lines of text."""
    controlled = _controlled_tags(source)

    def drop(found: re.Match[str]) -> str:
        statements = (found[2] or "").rstrip()
        if not statements or statements[2] == "-" or statements[-3] == "-" or found.start(2) in controlled:
            return found[0]
        # The line break moves into a comment, so errors keep their line numbers.
        return statements + "{#\n#}"

    return _LINE.sub(drop, source)


def _controlled_tags(source: str) -> set[int]:
    """Return the places of tags whose body ends at a `{%-`. That takes the last line break, so the first stays."""
    controlled: set[int] = set()
    bodies: list[int] = []
    for tag in _BLOCK_TAG.finditer(source):
        if tag[3] in ("elif", "else", "endfor", "endif") and bodies:
            start = bodies.pop()
            if tag[2] == "-":
                controlled.add(start)
        if tag[3] in ("for", "if", "elif", "else"):
            bodies.append(tag.start())
    return controlled

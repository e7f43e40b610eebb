"""Slack's text objects, roughly as Slack shows them."""

import html
import re
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup, escape

_REFERENCE = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
_STYLES = {"*": "b", "_": "i", "~": "s", "`": "code"}
_STYLED = re.compile(r"(?<![^\s(])([*_~`])(?=\S)([^\n]{1,500}?)(?<=\S)\1(?![^\s.,:;!?)])")


def mrkdwn(text: Mapping[str, Any]) -> Markup:
    """Links are shown and do not lead anywhere."""
    source = str(text.get("text", ""))
    if text.get("type") != "mrkdwn":
        return escape(html.unescape(source))
    pieces, shown = _REFERENCE.split(source), Markup()
    for place in range(0, len(pieces), 3):
        shown += _styled(html.unescape(pieces[place]))
        if reference := pieces[place + 1 : place + 3]:
            target, label = (html.unescape(part or "") for part in reference)
            shown += Markup('<span class="reference" title="{}">{}</span>').format(target, label or target)
    return shown


def _styled(text: str) -> Markup:
    return Markup(
        _STYLED.sub(lambda found: f"<{_STYLES[found[1]]}>{found[2]}</{_STYLES[found[1]]}>", str(escape(text)))
    )

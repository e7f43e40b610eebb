"""Autoescaping suits text and quoted attributes. This module keeps a value literal in a design's CSS and tags too."""

import re
from collections.abc import Callable
from html import unescape
from urllib.parse import quote

from jinja2 import nodes, pass_eval_context
from markupsafe import Markup, escape

from notify.channels.mail.render.links import ADDRESS_ATTRIBUTES
from notify.errors import RenderError

_STYLESHEET = re.compile(r"<(?:mj-)?style\b[^>]*>(.*)", re.DOTALL | re.IGNORECASE)
_OPEN_ATTRIBUTE = re.compile(
    r"""<(?P<tag>[^\s/>]++)(?:[^"'>]|"[^"]*+"|'[^']*+')*?\s(?P<name>[\w:-]++)\s*+=\s*+"""
    r"""(?P<text>"[^"]*+|'[^']*+|(?P<unquoted>[^\s"'>]*+))"""
)
_IN_URL = re.compile(r"url\([^)]*\Z", re.IGNORECASE)
_IN_DECLARATION = re.compile(r":[^;{}]*\Z")
_CSS_VALUE = re.compile(r"""(?:(?!/\*|url\(|image-set\(|expression\()[^;{}\\<>&"']|"[\w ,.-]*"|'[\w ,.-]*')*+;?\s*""")
# MJML writes nearly all its other attributes into CSS.
_MJML_TEXT = ADDRESS_ATTRIBUTES | {"alt", "title", "name", "srcset", "aria-label"}


def _css_value(value: str) -> str:
    if not _CSS_VALUE.fullmatch(value.lower()):
        raise RenderError(
            "A value in CSS must be one property's value, such as a colour or a size. Write url(…) around an "
            "address, and mark CSS of your own with |safe."
        )
    return value


_STEPS: dict[str, Callable[[str], str]] = {
    "css": _css_value,
    "url": lambda value: quote(value, safe="%/:?#[]@!$&+,;=~"),
    # Entities mean nothing in a <style>, and the steps above leave no "<".
    "stylesheet": Markup,
    "unquoted": lambda value: Markup(re.sub(r"\s", lambda space: f"&#{ord(space[0])};", escape(value))),
}


@pass_eval_context
def escaped_for(context: nodes.EvalContext, value: object, *steps: str) -> object:
    if not context.autoescape or hasattr(value, "__html__"):
        return value
    text = str(value)
    for step in steps:
        text = _STEPS[step](text)
    return text


def escape_by_place(template: nodes.Template, name: str) -> None:
    """Pass each value that autoescaping does not cover through the filter `escaped_for`."""
    outputs = list(template.find_all(nodes.Output))
    closing = [
        after
        for output in outputs
        for text, after in zip(output.nodes, output.nodes[1:], strict=False)
        if isinstance(text, nodes.TemplateData) and text.data.endswith("</")
    ]
    since_tag = "<style>" if name.lower().endswith(".css") else ""
    for output in outputs:
        for place, child in enumerate(output.nodes):
            if isinstance(child, nodes.TemplateData):
                since_tag += child.data
                since_tag = since_tag[max(since_tag.rfind("<"), 0) :]
                continue
            before = output.nodes[place - 1] if place else None
            is_own = isinstance(child, nodes.Const) or (isinstance(child, nodes.Filter) and child.name == "safe")
            if since_tag == "<" and isinstance(before, nodes.TemplateData) and not is_own and child not in closing:
                # As in "Ada <{{ email }}>". A value names a tag only where the template closes it too.
                before.data, since_tag = before.data[:-1] + "&lt;", ""
            elif not is_own and (steps := _steps(since_tag)):
                wrapped = nodes.Filter(child, "escaped_for", list(map(nodes.Const, steps)), [], None, None)
                output.nodes[place] = wrapped
                wrapped.set_lineno(child.lineno).set_environment(template.environment)  # type: ignore[arg-type]
            since_tag += "x"


def _steps(since_tag: str) -> list[str]:
    if stylesheet := _STYLESHEET.match(since_tag):
        steps = _css_steps(stylesheet[1])
        return steps and [*steps, "stylesheet"]
    if not (attribute := _OPEN_ATTRIBUTE.fullmatch(since_tag)):
        return []
    tag, name, steps = attribute["tag"].lower(), attribute["name"].lower(), []
    if name == "style":
        steps = _css_steps(unescape(attribute["text"]))
    elif name == "background-url" or (tag, name) == ("mj-font", "href"):
        steps = ["url"]
    elif tag.startswith("mj-") and name not in _MJML_TEXT:
        steps = ["css"]
    return steps if attribute["unquoted"] is None else [*steps, "unquoted"]


def _css_steps(before: str) -> list[str]:
    """Where a rule or a declaration would start, the author asks for CSS."""
    return ["url"] if _IN_URL.search(before) else ["css"] if _IN_DECLARATION.search(before) else []

"""This module turns MJML into HTML. Jinja has run by then, so loops can make rows and columns."""

import posixpath
import re

from notify._util.project import require
from notify.channels.mail.render.links import ATTRIBUTE, TAG
from notify.channels.mail.render.plain_text import VOID
from notify.errors import RenderError

_INCLUDE = re.compile(r"<!--.*?-->|<mj-include\b([^>]*)>(?:\s*</mj-include>)?", re.DOTALL)
_SECTION = re.compile(r"(<(/?)(mjml|mj-head|mj-body)(?:\s[^>]*)?(?<!/)>)")
_DECLARATION = re.compile(r"<\?xml.*?\?>|<!doctype[^>]*>", re.IGNORECASE)
_NOT_MARKUP = re.compile(r"<!--.*?-->|(?<=<mj-style>).*?(?=</mj-style>)", re.DOTALL)
_LESS_THAN = re.compile(r"<(?=[\s\d=$])")


def with_jinja_includes(source: str, name: str) -> str:
    """Turn each `<mj-include>` into Jinja's, so that the file is found, translated and given values like any other."""

    def include(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        given = {key: "".join(spellings) for key, *spellings in ATTRIBUTE.findall(found[1])}
        path, kind = given.get("path", ""), given.get("type", "mjml")
        if kind == "mjml" and not path.endswith(".mjml"):
            path += ".mjml"
        path = posixpath.normpath(posixpath.join(posixpath.dirname(name), path))
        lines = "\n" * found[0].count("\n")
        statement = f"{{% include {path!r}{lines} %}}"
        if kind == "css":
            inline = ' inline="inline"' if given.get("css-inline") == "inline" else ""
            return f"<mj-head><mj-style{inline}>{statement}</mj-style></mj-head>"
        return f"<mj-raw>{statement}</mj-raw>" if kind == "html" else statement

    return _INCLUDE.sub(include, source)


def to_html(mjml: str) -> str:
    require("mrml", "mjml", "A .mjml template", RenderError)
    import mrml

    mjml = _LESS_THAN.sub("&lt;", _DECLARATION.sub("", mjml)).strip()
    if "<mjml" not in mjml:
        raise RenderError("An MJML mail must be inside <mjml><mj-body>…</mj-body></mjml>.")
    try:
        html: str = mrml.to_html(_one_document(mjml)).content
    except OSError as error:
        raise RenderError(f"This is not valid MJML: {_unbalanced(mjml) or _place(str(error), mjml)}.") from None
    if unknown := re.search(r"<(mj-[\w-]+)", _NOT_MARKUP.sub("", html)):
        raise RenderError(f"<{unknown[1]}> is not an MJML tag, or cannot go where it is.")
    return html


def _one_document(mjml: str) -> str:
    """Merge the heads and bodies of included files into those of the first."""
    if mjml.count("<mj-head") < 2 and mjml.count("<mjml") < 2 and "<mj-head" not in mjml.partition("<mj-body")[2]:
        return mjml
    tags: dict[str, str] = {}
    contents = {"mjml": "", "mj-head": "", "mj-body": ""}
    inside = ["mjml"]
    parts = _SECTION.split(mjml)
    for tag, closes, name, text in zip(parts[1::4], parts[2::4], parts[3::4], parts[4::4], strict=True):
        if not closes:
            tags.setdefault(name, tag)
            # A file may hold its sections right inside <mjml>.
            inside.append(inside[-1] if name == "mjml" else name)
        elif len(inside) > 1:
            inside.pop()
        contents[inside[-1]] += text
    head, body = (f"{tags.get(name, f'<{name}>')}{contents[name]}</{name}>" for name in ("mj-head", "mj-body"))
    return f"{tags.get('mjml', '<mjml>')}{head}{body}</mjml>"


def _unbalanced(mjml: str) -> str | None:
    inside: list[str] = []
    for tag in TAG.findall(_NOT_MARKUP.sub("", mjml)):
        name = re.split(r"[\s/>]", tag.lstrip("</"), maxsplit=1)[0]
        if tag.endswith("/>") or name in VOID:
            continue
        if not tag.startswith("</"):
            inside.append(name)
        elif name not in inside:
            return f"</{name}> closes nothing"
        elif (last := inside.pop()) != name:
            return f"<{last}> is not closed before </{name}>"
    return f"<{inside[-1]}> is not closed" if inside else None


def _place(error: str, mjml: str) -> str:
    """Return mrml's error with the tag that it is about, in place of an offset that the author cannot look up."""
    cause, _, offset = error.replace(" in root template", "").partition(" at position ")
    if not offset:
        return f"{cause}; check that each attribute's value is in straight quotes"
    before = _one_document(mjml).encode()[: int(offset.partition(":")[0]) + 30].decode(errors="ignore")
    return f"{cause} near {' '.join(re.findall(r'</?[a-z][a-z-]*', before)[-2:])}>"

"""A payload's texts are what an error may quote of it, so they are blanked from the errors of an encrypted job."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from notify.payload.codec import SCALARS_BY_TAG

_LINK = re.compile(r"""https?://[^\s"'<>]*[^\s"'<>.,;:!?)\]]""")


def texts_in(body: Any) -> Iterator[str]:
    """Yield a payload's values and the keys of its dicts, as an error might quote them. Fields' names are left out."""
    return _texts(list(body.values()) if type(body) is dict else body)


def _links_in(text: str) -> set[str]:
    """A spam filter quotes a link, which may be a password reset's, without the escapes of its HTML."""
    return {form for link in _LINK.findall(text) for form in (link, link.replace("&amp;", "&"))}


def _texts(tree: Any) -> Iterator[str]:
    if type(tree) is list:
        for child in tree:
            yield from _texts(child)
    elif type(tree) is not dict:
        if tree is not None and type(tree) is not bool:
            yield str(tree)
            yield from _links_in(str(tree))
    elif (tag := tree.get("$")) is None:
        yield from _texts([*tree, *tree.values()])
    elif tag in ("object", "pydantic"):
        yield from _texts([*tree["v"].values(), *tree.get("private", {}).values()])
    elif tag not in ("model", "member", "overflow"):
        yield from _texts([tree["v"], tree.get("keys")])
        if tag in SCALARS_BY_TAG:
            with suppress(ValueError, LookupError):  # what cannot be loaded is quoted only as it is stored
                yield from _spellings(SCALARS_BY_TAG[tag].load(tree["v"]))


def _spellings(value: object) -> list[str]:
    if isinstance(value, bytes):
        return [repr(value)[2:-1], value.decode(errors="replace"), value.hex()]
    return [str(value), repr(value)]

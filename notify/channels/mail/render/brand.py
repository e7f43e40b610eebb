"""A brand is a tenant's look as mail needs it. Its values are filled in last, so that tenants share compiled mails."""

from typing import NamedTuple

from notify._util.colors import WHITE, readable, text_on

NAMES = ("app_name", "app_url", "logo", "color")
COLORS = ("color", "on-color", "link")


class Brand(NamedTuple):
    shown: dict[str, str | None]
    """Templates get these, by `NAMES`."""
    shape: tuple[bool, ...]
    """This says which of them are set."""
    values: list[str]
    """A compiled mail is filled with these: those of `NAMES`, and then the other `COLORS`."""

    @classmethod
    def of(cls, name: str | None, url: str | None, logo: str | None, color: str | None) -> "Brand":
        given = name, url, logo, color
        shades = [text_on(color), readable(color, WHITE)] if color else ["", ""]
        shown = dict(zip(NAMES, given, strict=True))
        return cls(shown, tuple(map(bool, given)), [*(each or "" for each in given), *shades])

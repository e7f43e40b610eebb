"""`Via`: a channel with options of its own."""

from typing import Any, Unpack

from notify.errors import OptionError, UsageError
from notify.i18n.locales import normalize_locale
from notify.jobs.options import ViaOptions, checked


class Via:
    __slots__ = ("channel", "options")

    def __init__(self, channel: str, **options: Unpack[ViaOptions]) -> None:
        if not isinstance(channel, str):
            raise OptionError(f"Via takes a channel's name, not a {type(channel).__name__}.")
        self.channel = channel
        self.options = checked(options, ViaOptions, f"Via({channel!r})")
        check_locale(self.options, f"Via({channel!r})")
        if self.options.get("once") and "route" not in self.options:
            raise OptionError(f"Via({channel!r}, once=True) needs route=..., since it goes to no one recipient.")
        if isinstance(fallback := self.options.get("fallback"), str):
            self.options["fallback"] = Via(fallback)
        elif not isinstance(fallback, Via | None):
            raise OptionError(f"Via({channel!r}): fallback takes a channel's name or a Via. For several, nest them.")
        if self.options.get("digest"):
            for name in ("fallback", "once"):
                if self.options.get(name):
                    raise OptionError(f"Via({channel!r}): a digest cannot go with {name}. Leave out one of them.")

    def __repr__(self) -> str:
        # A route may be a webhook URL.
        options = "".join(f", {name}={'…' if name == 'route' else repr(value)}" for name, value in self.options.items())
        return f"Via({self.channel!r}{options})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Via) and (self.channel, self.options) == (other.channel, other.options)

    def __hash__(self) -> int:
        return hash(self.channel)


def check_locale(options: dict[str, Any], place: str) -> None:
    if options.get("locale") is not None:
        try:
            options["locale"] = normalize_locale(options["locale"])
        except UsageError as error:
            raise OptionError(f"{place}: {error}") from None

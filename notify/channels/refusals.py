"""Refusals say which addresses did not get a message, and why. Several become one error."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from notify.channels.base import Delivery, Receipt
from notify.errors import Fail, InvalidRoute, NotConfigured, NotifyError, ProviderDown, Release, Retry, Throttled

Refusals = dict[str, list[NotifyError]]
"""Refusals hold, for each address that did not get a message, what the providers said."""


class AddressesRefused(NotifyError):
    """A provider raises this when the addresses in `errors` are known not to have the message, and the others do."""

    def __init__(
        self, errors: Mapping[str, NotifyError], final: Collection[str], receipt: Receipt | None = None
    ) -> None:
        self.errors = errors
        self.final = final
        """These were refused for a cause of their own, which another provider would meet too."""
        self.receipt = receipt
        """This is the provider's answer for the others."""


class BreakerOpen(Release):
    """The provider was not asked, because its breaker is open."""


def note_accepted(delivery: Delivery, addresses: list[str]) -> None:
    """Keep in the delivery's progress who has the message, so that no later attempt repeats it."""
    if addresses:
        delivery.progress["accepted"] = [
            *dict.fromkeys([*delivery.progress.get("accepted", ()), *map(str.lower, addresses)])
        ]


def joined(first: Receipt | None, later: Receipt) -> Receipt:
    """Make one receipt for a message that its addresses have got in several sends."""
    if first is None:
        return later
    return Receipt(first.provider_id, first.note or later.note, (*first.parts, *later.parts), first.provider)


def combined(errors: Sequence[NotifyError], *notes: str) -> NotifyError:
    """Make one error of several refusals. It is permanent only if they all are."""
    text = sentences([*map(str, errors), *notes])
    temporary = [error for error in errors if isinstance(error, Retry | Release)]
    if not temporary:
        kind = next((kind for kind in (InvalidRoute, NotConfigured) if all(isinstance(e, kind) for e in errors)), Fail)
        return kind(text).with_traceback(errors[-1].__traceback__)
    asked = [error for error in temporary if not isinstance(error, BreakerOpen)] or temporary
    if releases := [error for error in asked if isinstance(error, Release)]:
        release = Throttled if all(isinstance(error, Throttled) for error in releases) else Release
        return release(text, after=min(releases, key=lambda error: error.after or 0).after)
    later = ProviderDown if all(isinstance(error, ProviderDown) for error in asked) else Retry
    after = min(asked, key=lambda error: error.after or 0).after
    return later(text, after=after).with_traceback(asked[-1].__traceback__)


def sentences(reasons: Iterable[str]) -> str:
    distinct = [reason.rstrip(".") for reason in dict.fromkeys(reasons) if reason]
    if len(distinct) > 12:
        distinct[10:-1] = [f"And {len(distinct) - 11} more"]
    return ". ".join(distinct) + "."

"""The state of each provider follows from its activity and from the settings."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from notify.channels.base import Channel
from notify.channels.failover import TENANTS_OWN
from notify.channels.providers import ProviderChannel
from notify.monitoring.activity import RECENT_SECONDS, Activity, Source

_LIMIT_HOLDS_FOR = 300
"""A process forgets a lowered limit, so an older word of one says nothing."""


class ProviderStatus(Struct, frozen=True, gc=False):
    channel: str
    key: str
    name: str
    """The name is empty for a channel that has no providers."""
    setting: str
    """This is its place in the settings, such as `URL 2 of mail_url`."""
    state: Literal["working", "failing", "no success yet"]
    limit: str
    """The limit holds for each process. It is empty if there is none."""
    accepted_at: float | None
    error: str | None
    failed_at: float | None
    tenant: str | None = None


def status_of(
    seen: Activity, now: float, name: str = "", setting: str = "", ceiling: int | None = None
) -> ProviderStatus:
    limit = seen.limit if now - seen.asked_at < _LIMIT_HOLDS_FOR else ""
    return ProviderStatus(
        channel=seen.source.channel,
        key=seen.source.key,
        name=name or seen.name,
        setting=setting or seen.setting,
        state="failing" if seen.failing.is_long else "working" if seen.accepted_at else "no success yet",
        limit=limit or (f"{ceiling:,} at once" if ceiling else ""),
        accepted_at=seen.accepted_at or None,
        error=seen.error or None,
        failed_at=seen.failed_at or None,
        tenant=seen.source.tenant,
    )


def is_removed(source: Source, channels: Mapping[str, Channel]) -> bool:
    """A provider or channel has been removed if this process's settings lack it, although a worker's may not."""
    channel = channels.get(source.channel)
    if source.key in ("", TENANTS_OWN):
        return channel is None
    return not isinstance(channel, ProviderChannel) or all(each.key != source.key for each in channel.providers)


def statuses(channels: Mapping[str, Channel], activities: Sequence[Activity], now: float) -> list[ProviderStatus]:
    """Return the providers of the settings in their order, and whatever else has been sent through lately."""
    known = {seen.source: seen for seen in activities if seen.source.tenant is None}
    found = []
    for name, channel in channels.items():
        for state in channel.providers if isinstance(channel, ProviderChannel) else ():
            seen = known.pop(Source(name, state.key), None) or Activity(Source(name, state.key))
            # The default SMS provider is there whether or not the app sends any.
            if seen.asked_at or name != "sms" or len(channel.limits()) > 1 or state.name != "vonage":
                found.append(status_of(seen, now, state.name, state.limit.name, state.provider.concurrency))
    with_providers = {status.channel for status in found} | {source.channel for source in known if source.key}
    for source, seen in known.items():
        if is_removed(source, channels):
            latest = last_success(source.channel, activities)
            is_shown = now - seen.asked_at < RECENT_SECONDS and (seen.accepted_at >= latest or seen.failed_at > latest)
        else:
            is_shown = bool(source.key) or not (source.channel in with_providers or channels[source.channel].stored_in)
        if is_shown:
            found.append(status_of(seen, now, "tenants' own" if source.key == TENANTS_OWN else ""))
    return sorted(found, key=lambda status: status.channel)


def last_success(channel: str, activities: Sequence[Activity]) -> float:
    return next((seen.accepted_at for seen in activities if seen.source == (channel, "", None)), 0.0)

"""Tenants' profiles are read when they are needed and kept for a short while, with the channels made from them."""

import threading
import time
import traceback
from collections import OrderedDict
from contextlib import nullcontext
from pathlib import Path

from notify._util.aio import can_await, off_loop
from notify._util.clock import Clock
from notify.channels.base import Channel
from notify.errors import ConfigurationError, Release, Retry
from notify.jobs.current import running
from notify.tenancy import Tenant, TenantId, Tenants

ABOUT_A_PROFILE = "The profile of the tenant"
KEPT_SECONDS = 30.0
MOST_TENANTS = 10_000
_FAILURE_KEPT_SECONDS = 2.0
_PATIENCE = 0.25


class _Reading:
    """A reading is one call of `Tenancy.profile`, which all who need it meanwhile share."""

    __slots__ = ("began", "channels", "good_until", "lock", "problem", "profile")

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.good_until = float("inf")
        self.lock = threading.Lock()
        """This is held until the call has ended."""
        self.lock.acquire()
        self.profile: Tenant | None = None
        self.problem = "was interrupted."
        self.channels: dict[str, Channel] = {}


class Profiles:
    """All threads share the profiles. Its methods may block, and raise `Retry` if a profile fails or is wrong."""

    def __init__(self, tenants: Tenants, clock: Clock) -> None:
        self._tenants = tenants
        self._clock = clock
        self._function = tenants.tenancy.profile if tenants.tenancy else None
        self.are_used = self._function is not None
        self._readings: OrderedDict[TenantId, _Reading] = OrderedDict()
        self._lock = threading.Lock()

    def of(self, tenant: TenantId, *, from_inside: bool = False) -> Tenant:
        """`from_inside` says that this thread has entered the current tenant."""
        return self._read(tenant, from_inside)[0]

    def channel(self, name: str, channel: Channel, tenant: TenantId, *, from_inside: bool = False) -> Channel:
        """Return the channel as it serves this tenant."""
        if not channel.has_profiles:
            return channel
        profile, channels = self._read(tenant, from_inside)
        if name not in channels:
            try:
                channels[name] = off_loop(channel.for_tenant, tenant, profile)
            except ConfigurationError as error:
                raise Retry(f"{ABOUT_A_PROFILE} {str(tenant)!r} is wrong: {error}") from None
        return channels[name]

    def _read(self, tenant: TenantId, from_inside: bool) -> tuple[Tenant, dict[str, Channel]]:
        reading = self._readings.get(tenant)
        if reading is None or reading.lock.locked() or reading.good_until <= self._clock.now():
            # Leaving a second `enter` could undo the first, as RESET search_path does.
            is_inside = from_inside and not can_await() and self._tenants.current() == tenant
            reading = off_loop(self._read_anew, tenant, not is_inside)
        if reading.profile is None:
            raise Retry(f"{ABOUT_A_PROFILE} {str(tenant)!r} {reading.problem}")
        return reading.profile, reading.channels

    def _read_anew(self, tenant: TenantId, enters: bool) -> _Reading:
        now = self._clock.now()
        with self._lock:
            reading = known = self._readings.get(tenant)
            if reading is None or reading.good_until <= now:
                reading = self._readings[tenant] = _Reading()
                self._readings.move_to_end(tenant)
                while len(self._readings) > MOST_TENANTS or next(iter(self._readings.values())).good_until <= now:
                    self._readings.popitem(last=False)
        if reading is known:
            _wait_for(reading, tenant)
            return reading
        try:
            self._call(tenant, reading, enters)
        finally:
            reading.good_until = self._clock.now() + (KEPT_SECONDS if reading.profile else _FAILURE_KEPT_SECONDS)
            reading.lock.release()
        return reading

    def _call(self, tenant: TenantId, reading: _Reading, enters: bool) -> None:
        assert self._function is not None
        try:
            with self._tenants.entered(tenant) if enters else nullcontext():
                found: object = self._function(tenant)
        except ConfigurationError as error:
            reading.problem = f"is wrong: {error}"
        except Exception as error:
            # Its text is left out, since it may quote credentials that nothing here knows of.
            frames = traceback.extract_tb(error.__traceback__)
            frame = frames[min(1, len(frames) - 1)]
            place = f"{Path(frame.filename).name}, line {frame.lineno}"
            reading.problem = f"could not be read: Tenancy.profile raised {type(error).__name__} ({place})."
        else:
            if isinstance(found, Tenant | None):
                reading.profile = found or Tenant()
            else:
                reading.problem = f"is a {type(found).__name__}. Tenancy.profile must return a Tenant or None."


def _wait_for(reading: _Reading, tenant: TenantId) -> None:
    """A worker has few threads for opening deliveries, and one tenant's slow profile must not hold them all."""
    job = running.get()
    patience = max(reading.began + _PATIENCE - time.monotonic(), 0) if job and job.waits_for_provider else -1
    if not reading.lock.acquire(timeout=patience):
        waited = time.monotonic() - reading.began
        raise Release(f"{ABOUT_A_PROFILE} {str(tenant)!r} is being read.", after=min(waited, 300))
    reading.lock.release()

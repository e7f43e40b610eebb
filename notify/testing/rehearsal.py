"""Takes a delivery as far as the fake does: through preferences, rendering and listeners, and on to its fallbacks."""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from typing import Any

from notify._util.clock import moment
from notify.i18n.locales import use_locale
from notify.jobs.envelope import policy_of
from notify.jobs.execution.attempt import Skip
from notify.notifications import fallback
from notify.notifications.delivery import checks
from notify.notifications.delivery.pipeline import compose
from notify.notifications.delivery.summary import merged
from notify.notifications.events import ask_listeners
from notify.notifications.plan import Plan, Planner
from notify.notifications.preferences import Edit, PreferenceRules
from notify.testing.fake_sends import FakeSend, Skipped


class FakePreferenceStore:
    """Preferences that are set during a test. They are kept in memory, so it needs no database."""

    def __init__(self) -> None:
        self._choices: defaultdict[str, PreferenceRules] = defaultdict(PreferenceRules)

    def read(self, key: str) -> PreferenceRules:
        return copy(self._choices[key])

    def edit(self, keys: Sequence[str], edit: Edit) -> None:
        for key in keys:
            edit(self._choices[key])


class Rehearsal:
    def __init__(
        self,
        preference_store: FakePreferenceStore,
        planner: Planner,
        plan: Plan,
        send: FakeSend[Any],
        recipient: Any,
        *,
        at_once: bool,
    ) -> None:
        self._store = preference_store
        self._selector = planner
        self._selected = plan
        self._send = send
        self._recipient = recipient
        self._at_once = at_once

    def run(self, first: str) -> dict[str, Exception]:
        """Returns what `notify_now` would raise, by channel."""
        send, errors, has_gone = self._send, {}, False
        for id in (first, *self._selected.fallbacks.get(first, ())):
            name = self._selected.planned(id).name
            try:
                self._compose(id, send)
            except Skip as skip:
                send.skipped.append(Skipped(send.notification, send.recipient, name, str(skip)))
                if not fallback.is_called_for("skipped", str(skip)):
                    break
            except Exception as error:
                if not self._at_once:
                    raise
                errors[name] = error
            else:
                has_gone = True
                if id != [first, *self._selected.fallbacks.get(first, ())][-1]:
                    send = send.fallbacks.setdefault(name, _blank_like(send))
        return {} if has_gone else errors

    def _compose(self, id: str, send: FakeSend[Any]) -> None:
        planner, planned = self._selector, self._selected.planned(id)
        parcel, preference_key = planner.parcel(self._selected, id), planner.preference_key(self._selected, planned)
        send.locale = send.locale or parcel.delivery.locale
        expires_at = None if self._at_once else policy_of(planned.options, planner.now).expires_at
        if expires_at is not None and expires_at <= planner.now:
            raise Skip("expired")
        choices = self._store.read(preference_key) if preference_key else PreferenceRules()
        if not choices.allows(planned.options.get("category"), planned.name):
            raise Skip(checks.OPTED_OUT)
        compose(parcel, send.notification, self._recipient, via_route=planned.route)
        ask_listeners(
            send.notification, self._recipient, parcel.delivery, encrypted=bool(planned.options.get("encrypted"))
        )
        send.add(parcel, planned.options)
        if self._at_once:
            return
        if planned.channel.disturbs and choices.quiet and (end := choices.quiet.end_after(planner.now)):
            send.held[planned.name] = moment(end)
        if planned.options.get("digest"):
            send.in_digests[planner.digest_key(self._selected, planned)] = (parcel, planned, self._recipient)


def _blank_like(send: FakeSend[Any]) -> FakeSend[Any]:
    return FakeSend(send.notification, send.recipient, send.id, send.key, send.copies, send.locale)


def digests_of(sends: Sequence[FakeSend[Any]]) -> list[FakeSend[Any]]:
    by_key: defaultdict[str, list[FakeSend[Any]]] = defaultdict(list)
    for send in sends:
        for key in send.in_digests:
            by_key[key].append(send)
    digests = []
    for key, members in by_key.items():
        first_parcel, planned, _ = members[0].in_digests[key]
        recipient = members[-1].in_digests[key][2]
        digest, parcel = _blank_like(members[0]), copy(first_parcel)
        digest.items = [member.notification for member in members]
        with use_locale(parcel.delivery.locale):
            digest.notification = merged(digest.items, planned.name, planned.channel)
        parcel.delivery = copy(parcel.delivery)
        parcel.delivery.notification = type(digest.notification).__name__
        try:
            compose(parcel, digest.notification, recipient, via_route=planned.route)
        except Skip:
            continue
        digest.add(parcel, planned.options)
        digests.append(digest)
    return digests

"""Keeps a delivery from a suppressed address.

An address is known only once the message is rendered. Nearly always it is the recipient's usual one, so those are
looked up for a whole claim, and only any other costs a query of its own.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from notify.channels.base import Channel
from notify.errors import StoreError
from notify.jobs.execution.attempt import Attempt, Interrupted, Skip
from notify.notifications import suppressions
from notify.notifications.delivery.pipeline import Parcel
from notify.payload.codec import Decoder

if TYPE_CHECKING:
    from notify.app import App

REASON = "suppressed"


class Known:
    def __init__(self, app: "App", attempts: Sequence[Attempt] = ()) -> None:
        self._app = app
        self._asked = {id for attempt in attempts for id in _likely_ids(app, attempt)}
        self._found = app.store.read_alone(lambda c: suppressions.among(c, self._asked)) if self._asked else {}

    def check(self, parcel: Parcel) -> None:
        """Raises `Skip` if every address is suppressed. Otherwise the channel leaves out those that are."""
        channel, delivery = parcel.channel, parcel.delivery
        ids = {suppressions.id_of(delivery.channel, a): a for a in channel.addresses(parcel.route, parcel.message)}
        found = self._found
        if unasked := ids.keys() - self._asked:
            try:
                found = found | self._app.store.query(lambda connection: suppressions.among(connection, unasked))
            except StoreError as error:
                raise Interrupted(str(error)) from None
        if not found:
            return
        # Retrying the very delivery that found out asks the provider again.
        parcel.doubted = [id for id in ids if found.get(id) == delivery.id]
        if dead := [address for id, address in ids.items() if id in found and id not in parcel.doubted]:
            if len(dead) == len(ids):
                raise Skip(REASON)
            channel.leave_out(dead, delivery)


def _likely_ids(app: "App", attempt: Attempt) -> list[str]:
    name = attempt.envelope.details["channel"]
    channel = app.channels.get(name)
    if channel is not None and type(channel).addresses is not Channel.addresses:
        with suppress(Exception):  # only a guess
            if route := _usual_route(app, attempt, name, channel.route_attribute or ""):
                return [suppressions.id_of(name, address) for address in channel.addresses(route)]
    return []


def _usual_route(app: "App", attempt: Attempt, channel: str, attribute: str) -> Any:
    """Read without running any of the user's code."""
    stored = attempt.body["recipient"]
    if stored["$"] == "model":
        return vars(attempt.models[next(Decoder(app.orm).models_in(stored))]).get(attribute)
    return stored["v"].get("routes", {}).get(channel) or stored["v"].get(attribute)

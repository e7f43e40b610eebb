"""The Slack channel: composes a `SlackMessage`, and posts it by bot token or webhook."""

import asyncio
import json
from collections.abc import Collection, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from notify.channels.base import Channel, Delivery, Receipt, wrong_result
from notify.channels.http_replies import HttpReply, NoReply, time_allowed
from notify.channels.slack.markup import Text
from notify.channels.slack.message import SlackMessage
from notify.channels.slack.posts import ComposedSlack, composed
from notify.channels.slack.progress import Progress
from notify.channels.slack.replies import outcome_of
from notify.channels.slack.routes import Conversation, Target, Webhook, is_safe_url, is_token, secrets_in, target_of
from notify.channels.webhook.guard import Network
from notify.errors import (
    ConfigurationError,
    InvalidRoute,
    NotConfigured,
    NotifyError,
    ProviderDown,
    Release,
    UnknownOutcome,
)

if TYPE_CHECKING:
    from notify.channels.slack.transport import Transport

_CHECK_SECONDS = 15
_NO_TOKEN = "No Slack token is set. Set slack_token (NOTIFY_SLACK_TOKEN); only webhook URLs and SlackRoutes need none."


class SlackChannel(Channel):
    route_attribute = "slack"
    disturbs = True
    keeps_connections = True

    def __init__(
        self, *, token: str | None, api_url: str | None, link_schemes: Collection[str], allowed: Sequence[Network] = ()
    ) -> None:
        self._allowed = allowed
        self._token = (token or "").strip()
        self._api_url = (api_url or "").strip() or "https://slack.com/api/"
        self._link_schemes = frozenset(link_schemes)
        self._transport: Transport | None = None
        if "://" in self._token:
            raise ConfigurationError("slack_token holds a URL. A webhook URL is a route: Recipient(slack=url).")
        if self._token and not is_token(self._token):
            raise ConfigurationError("slack_token holds a space or a character that no token has; copy it again.")
        if not is_safe_url(self._api_url) or "@" in self._api_url:
            raise ConfigurationError("slack_api_url must be an https:// URL (http:// only on loopback) with no login.")

    def route_in(self, message: object, /) -> object:
        return message.route if isinstance(message, SlackMessage) else None

    def compose(self, route: object, message: object, delivery: Delivery, /) -> ComposedSlack:
        if isinstance(message, Text):
            message = SlackMessage(message)
        if not isinstance(message, SlackMessage):
            raise wrong_result(message, delivery, "a SlackMessage or a str")
        target_of(route)
        return composed(message, self._link_schemes)

    async def send(self, route: object, message: ComposedSlack, delivery: Delivery, /) -> Receipt:
        delivery.may_have_sent = False
        clock = asyncio.get_running_loop().time
        deadline = clock() + time_allowed(delivery.timeout)
        target = target_of(route)
        if isinstance(target, Conversation) and not (target.token or self._token):
            raise NotConfigured(_NO_TOKEN)
        transport = await self._kept_transport()
        progress = Progress(delivery.progress, target.key, message.posts)
        slowest = 0.0
        for post in message.posts[progress.posted :]:
            started, posted_before = clock(), delivery.may_have_sent
            if posted_before and deadline - started < 2 * slowest:
                # Stopping between two posts is clean; being cut off inside one is not.
                raise Release(f"{progress.posted} of {len(message.posts)} posts are out; time ran short.", after=0)
            outcome = outcome_of(await self._post(transport, target, post, deadline, delivery), target)
            if isinstance(outcome, NotifyError):
                delivery.may_have_sent = posted_before or isinstance(outcome, UnknownOutcome)
                if progress.posted:
                    outcome.args = (f"{outcome} {progress.posted} of {len(message.posts)} posts are out.",)
                raise outcome
            progress.note_posted(ts if isinstance(ts := outcome.get("ts"), str) else None)
            slowest = max(slowest, clock() - started)
        return Receipt(progress.first_ts)

    def preview(self, route: object, message: ComposedSlack, delivery: Delivery, /) -> dict[str, bytes]:
        posts = [{"channel": self.describe(route), **post} for post in message.posts]
        return {"json": json.dumps(posts[0] if len(posts) == 1 else posts, indent=2, ensure_ascii=False).encode()}

    def describe(self, route: object, /) -> str:
        try:
            return target_of(route).name
        except InvalidRoute:
            return "an invalid route"

    def secrets(self, route: object, /) -> list[str]:
        return secrets_in(route) + ([self._token] if self._token else [])

    def pace(self, route: object, /) -> tuple[str, int, float]:
        """Slack allows a message a second to each channel or webhook, and short bursts."""
        return f"slack:{target_of(route).key}", 5, 5.0

    async def check(self) -> str:
        if not self._token:
            raise NotConfigured(_NO_TOKEN)
        transport = (await _transport_class())()
        deadline = transport.loop.time() + _CHECK_SECONDS
        try:
            reply = await transport.call(self._api_url, self._token, "auth.test", {}, deadline, lambda: None)
        finally:
            await transport.close()
        outcome = outcome_of(reply, Conversation("auth.test"))
        if isinstance(outcome, UnknownOutcome):
            raise ProviderDown("Slack gave no usable answer to auth.test. Check the network and slack_api_url.")
        if isinstance(outcome, NotifyError):
            raise outcome
        return f"Signed in to {outcome.get('team')} as {outcome.get('user')}."

    async def close(self) -> None:
        transport, self._transport = self._transport, None
        if transport and transport.loop is asyncio.get_running_loop():
            await transport.close()

    async def _kept_transport(self) -> "Transport":
        if self._transport is None or self._transport.loop is not asyncio.get_running_loop():
            build = await _transport_class()
            # Another send may have built it meanwhile.
            if self._transport is None or self._transport.loop is not asyncio.get_running_loop():
                self._transport = build(self._allowed)
        return self._transport

    async def _post(
        self, transport: "Transport", target: Target, post: dict[str, Any], deadline: float, delivery: Delivery
    ) -> HttpReply | NoReply:
        def on_write() -> None:
            delivery.may_have_sent = True

        if isinstance(target, Webhook):
            return await transport.post(target.url, post, deadline, on_write)
        body = {"channel": target.channel, **post}
        token = target.token or self._token
        return await transport.call(self._api_url, token, "chat.postMessage", body, deadline, on_write)


async def _transport_class() -> "type[Transport]":
    # Loading the SDK would hold up every other delivery on the loop.
    module = await asyncio.to_thread(import_module, "notify.channels.slack.transport")
    transport: type[Transport] = module.Transport
    return transport

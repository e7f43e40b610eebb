"""The Slack channel."""

import asyncio
import json
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from notify._util.limit import Account
from notify.channels.base import Channel, Delivery, Receipt, wrong_result
from notify.channels.http import HttpReply, Network, NoReply, deadline_in, imported, time_allowed
from notify.channels.profiles import MOST_TENANTS
from notify.channels.slack.api import outcome_of
from notify.channels.slack.blocks import finished, groups, words_in
from notify.channels.slack.message import Block, SlackMessage, Words
from notify.channels.slack.routes import Conversation, Target, Webhook, is_safe_url, is_token, secrets_in, target_of
from notify.channels.slack.text import Text, escaped, rendered, shortened, split
from notify.errors import (
    ConfigurationError,
    Fail,
    InvalidRoute,
    NotConfigured,
    NotifyError,
    ProviderDown,
    Release,
    RenderError,
    UnknownOutcome,
)
from notify.tenancy import Tenant, TenantId

if TYPE_CHECKING:
    from notify.channels.slack.transport import Transport

_TEXT_LIMIT = 4000
_MOST_BLOCKS = 50
# Slack must find no markup or mention of its own accord, nor open a link that works only once.
_AS_WRITTEN = {"mrkdwn": False, "parse": "none", "link_names": False, "unfurl_links": False, "unfurl_media": False}


@dataclass(frozen=True, slots=True)
class ComposedSlack:
    text: str
    """The whole fallback text, as Slack gets it: `&`, `<` and `>` are entities, except around links and mentions."""
    blocks: list[dict[str, Any]]
    """The blocks of all posts. A message of plain text alone has none."""
    posts: list[dict[str, Any]]
    """The body of each request, less the channel."""


def composed(message: SlackMessage, link_schemes: Collection[str]) -> ComposedSlack:
    summary = message.summary
    is_plain = isinstance(summary, str)
    text = escaped(summary) if isinstance(summary, str) else rendered(summary, link_schemes)
    blocks = finished(message.parts, link_schemes)
    if not message.has_body and (blocks or not is_plain):
        blocks = _with_summary(blocks, text, finished([{"type": "section", "text": Words(summary)}], link_schemes))

    if blocks:
        first, *others = groups(blocks, _MOST_BLOCKS)
        posts = [_post(first, text) | {"mrkdwn": not is_plain} if text.strip() else _post(first), *map(_post, others)]
    else:
        posts = [{"text": piece, **_AS_WRITTEN} for piece in split(text, _TEXT_LIMIT)]
    if not posts:
        raise RenderError("The Slack message is empty. Give it text or a block, or skip it in should_send().")

    if message.thread_ts:
        posts = [post | {"thread_ts": message.thread_ts} for post in posts]
    if message.broadcast:
        posts[0]["reply_broadcast"] = True
    return ComposedSlack(text if text.strip() else words_in(blocks), blocks, posts)


def _with_summary(blocks: list[Block], text: str, summary: list[Block]) -> list[Block]:
    """Slack hides the text of a message that has blocks, so it goes in as one, under the header."""
    if not blocks or blocks[0]["type"] != "header":
        return summary + blocks
    return blocks if words_in(blocks[0]) == text else [blocks[0], *summary, *blocks[1:]]


def _post(blocks: list[Block], text: str = "") -> dict[str, Any]:
    return {"text": shortened(text or words_in(blocks), _TEXT_LIMIT) or "…", "blocks": blocks, **_AS_WRITTEN}


Posts = list[dict[str, Any]]


class Progress:
    def __init__(self, saved: dict[str, Any], route_key: str, posts: Posts) -> None:
        self._saved = saved
        self._route_key = route_key
        self._posts = posts
        self.posted = self._resume_at()

    @property
    def first_ts(self) -> str | None:
        return self._saved.get("first_ts")

    def note_posted(self, ts: str | None) -> None:
        if not self.posted:
            self._saved["first_ts"] = ts
        self.posted += 1
        if self.posted == len(self._posts):
            return  # no attempt follows one that succeeds
        self._saved.update(
            route=self._route_key,
            posted=self.posted,
            done=_digest(self._posts[: self.posted]),
            left=_digest(self._posts[self.posted :]),
        )

    def _resume_at(self) -> int:
        """Each attempt renders anew, so skipping by count alone could skip words that were never posted."""
        posted: int = self._saved.get("posted", 0)
        if self._saved.get("route") != self._route_key:
            return 0
        if self._saved["done"] == _digest(self._posts[:posted]) or self._saved["left"] == _digest(self._posts[posted:]):
            return posted
        # It is another message now, and goes whole; but only once, or one that always changes might never end.
        if self._saved.get("restarted"):
            self._saved.clear()
            raise Fail(
                f"The message has changed again since {posted} of its posts went out, so it cannot be finished. "
                "A retry posts it from its start. With snapshot=True it stays the same between attempts."
            )
        self._saved.update(restarted=True, route=None)
        return 0


def _digest(posts: Posts) -> str:
    return sha256(json.dumps(posts, sort_keys=True).encode()).hexdigest()[:20]


_CHECK_SECONDS = 15
_NO_TOKEN = "No Slack token is set. Set slack_token (NOTIFY_SLACK_TOKEN); only webhook URLs and SlackRoutes need none."


def _checked_token(given: str | None) -> str:
    token = (given or "").strip()
    if "://" in token:
        raise ConfigurationError("slack_token holds a URL. A webhook URL is a route: Recipient(slack=url).")
    if token and not is_token(token):
        raise ConfigurationError("slack_token holds a space or a character that no token has; copy it again.")
    return token


class SlackChannel(Channel):
    route_attribute = "slack"
    disturbs = True
    keeps_connections = True

    def __init__(
        self, *, token: str | None, api_url: str | None, link_schemes: Collection[str], allowed: Sequence[Network] = ()
    ) -> None:
        self._allowed = allowed
        self._token = _checked_token(token)
        self._api_url = (api_url or "").strip() or "https://slack.com/api/"
        self._link_schemes = frozenset(link_schemes)
        self._transport: Transport | None = None
        self._apps: SlackChannel | None = None
        """A tenant's copy uses the connections of the app's channel."""
        self._account_of = lru_cache(maxsize=MOST_TENANTS)(lambda tenant, token: Account(str(tenant), []))
        if not is_safe_url(self._api_url) or "@" in self._api_url:
            raise ConfigurationError("slack_api_url must be an https:// URL (http:// only on loopback) with no login.")

    def for_tenant(self, tenant: TenantId, profile: Tenant, /) -> "SlackChannel":
        if profile.slack_token is None:
            return self
        own = copy(self)
        own._token, own._apps = _checked_token(profile.slack_token), self
        own.account = self._account_of(tenant, own._token)
        return own

    def _key_of(self, target: Target) -> str:
        """Two workspaces may each have a channel of one name."""
        is_tenants = self.account and isinstance(target, Conversation) and not target.token
        return Conversation(target.name, self._token).key if is_tenants else target.key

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
        transport = self._transport or await self._new_transport()
        progress = Progress(delivery.progress, self._key_of(target), message.posts)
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

    def destinations(self, route: object, message: object, /) -> list[str]:
        target = target_of(route)
        return [target.url if isinstance(target, Webhook) else target.channel]

    def secrets(self, route: object, /) -> list[str]:
        return secrets_in(route) + ([self._token] if self._token else [])

    def pace(self, route: object, /) -> tuple[str, int, float]:
        """Slack allows a message a second to each channel or webhook, and short bursts."""
        return f"slack:{self._key_of(target_of(route))}", 5, 5.0

    async def check(self) -> str:
        if not self._token:
            raise NotConfigured(_NO_TOKEN)
        transport = self._transport or await self._new_transport()
        reply = await transport.call(self._api_url, self._token, "auth.test", {}, deadline_in(_CHECK_SECONDS), None)
        outcome = outcome_of(reply, Conversation("auth.test"))
        if isinstance(outcome, UnknownOutcome):
            raise ProviderDown("Slack gave no usable answer to auth.test. Check the network and slack_api_url.")
        if isinstance(outcome, NotifyError):
            raise outcome
        return f"Signed in to {outcome.get('team')} as {outcome.get('user')}."

    async def close(self) -> None:
        if self._transport is not None:
            await self._transport.close()

    async def _new_transport(self) -> "Transport":
        if self._apps is not None:
            return self._apps._transport or await self._apps._new_transport()
        module = await imported("notify.channels.slack.transport")
        self._transport = self._transport or module.Transport(self._allowed)  # another send may have made it meanwhile
        return self._transport

    async def _post(
        self, transport: "Transport", target: Target, post: dict[str, Any], deadline: float, delivery: Delivery
    ) -> HttpReply | NoReply:
        if isinstance(target, Webhook):
            return await transport.post(target.url, post, deadline, delivery)
        body = {"channel": target.channel, **post}
        token = target.token or self._token
        return await transport.call(self._api_url, token, "chat.postMessage", body, deadline, delivery)

"""This module says what the replies of Slack's Web API and webhooks mean."""

import re
from typing import Any

from notify.channels.http import MAYBE_ACCEPTED, NOT_ALLOWED, REFUSED, HttpReply, NoReply, temporary_failure
from notify.channels.slack.routes import Conversation, Target, Webhook
from notify.errors import Fail, InvalidRoute, NotifyError, ProviderDown, Retry, Throttled, UnknownOutcome

_DEFAULT_WAIT = 30.0
_ERROR_NAME = re.compile("[a-z]+(?:_[a-z]+){0,9}")
_RATE_LIMITS = {"ratelimited", "rate_limited", "message_limit_exceeded"}
_TEMPORARY = {"service_unavailable", "request_timeout", "rollup_error", "team_added_to_org", "org_login_required"}
_MAYBE_POSTED = {"internal_error", "fatal_error"}
_BAD_TOKEN = {
    "invalid_auth",
    "not_authed",
    "token_revoked",
    "token_expired",
    "account_inactive",
    "missing_scope",
    "not_allowed_token_type",
}
_BAD_ROUTE = {
    "channel_not_found": "Check the name or id; a private channel must invite the bot first.",
    "not_in_channel": "Invite the bot to the channel, or give it the chat:write.public scope.",
    "is_archived": "The channel is archived.",
    "channel_is_archived": "The channel is archived.",
    "user_not_found": "Check the user's id.",
}


def outcome_of(reply: HttpReply | NoReply, target: Target) -> dict[str, Any] | NotifyError:
    """What Slack said of a request that it accepted, or else the error to raise."""
    if isinstance(reply, NoReply):
        if reply.request_left:
            return UnknownOutcome(f"Slack's reply was lost ({reply.cause}), so the message may have been posted.")
        if reply.cause == REFUSED:
            return InvalidRoute(f"The host of {target.name} is {NOT_ALLOWED}")
        if isinstance(target, Webhook):
            # Other deliveries may have other hosts.
            return Retry(f"Cannot connect to {target.name}: {reply.cause}.")
        return ProviderDown(f"Cannot connect to Slack: {reply.cause}. Check the network and slack_api_url.")

    data = reply.json()
    said = reply.body[:100].decode(errors="replace").strip() if isinstance(target, Webhook) else ""
    if reply.status == 200 and (data.get("ok") is True or said == "ok"):
        return data
    # Only a name is ever quoted: an error page may repeat the URL that was asked for.
    name = str(data.get("error", "" if reply.status == 200 else said))
    if not _ERROR_NAME.fullmatch(name) or (isinstance(target, Webhook) and name in target.url):
        name = ""
    if _lacks_only_images(reply, data):
        return Retry(f"Slack could not download an image of the message. Its URL must be public.{_details(data)}")
    return _by_name(name, reply, target) or _by_status(name, reply, target, _details(data))


def _lacks_only_images(reply: HttpReply, data: dict[str, Any]) -> bool:
    """Slack calls the blocks invalid when it fails to fetch an image, which it often manages a moment later."""
    metadata = data.get("response_metadata")
    faults = data.get("errors") or (metadata.get("messages") if isinstance(metadata, dict) else None)
    if reply.status >= 500 or data.get("error") != "invalid_blocks" or not isinstance(faults, list):
        return False
    faults = [str(fault) for fault in faults if not str(fault).startswith("[WARN]")]
    return bool(faults) and all("downloading image failed" in fault for fault in faults)


def _by_name(name: str, reply: HttpReply, target: Target) -> NotifyError | None:
    if reply.status == 429 or name in _RATE_LIMITS:
        return Throttled("Slack's rate limit was reached.", after=reply.wait(_DEFAULT_WAIT))
    if name in _TEMPORARY:
        return temporary_failure(f"Slack cannot take the message now ({name}).", reply)
    if name in _MAYBE_POSTED:
        return UnknownOutcome(f"Slack failed part-way ({name}), so the message may have been posted.")
    if name in _BAD_ROUTE:
        return InvalidRoute(f"Slack cannot post to {target.name} ({name}). {_BAD_ROUTE[name]}")
    if name in _BAD_TOKEN and isinstance(target, Conversation):
        if target.token:
            return InvalidRoute(f"Slack refused the token of the SlackRoute to {target.name} ({name}); renew it.")
        return ProviderDown(f"Slack refused slack_token ({name}). Set it to a bot token with the chat:write scope.")
    return None


def _by_status(name: str, reply: HttpReply, target: Target, details: str) -> NotifyError:
    status = reply.status
    answer = f"HTTP {status}, {name}" if name and status != 200 else name or f"HTTP {status}"
    if status in MAYBE_ACCEPTED or (status < 300 and not name):
        return UnknownOutcome(f"Slack's reply ({answer}) does not say whether the message was posted.")
    if status >= 500 or status == 408:
        return temporary_failure(f"Slack cannot take the message now ({answer}).", reply)
    if isinstance(target, Webhook) and (300 <= status < 400 or status in (401, 404, 410) or name == "invalid_token"):
        return InvalidRoute(f"Slack's {target.name} is revoked, moved or mistyped ({answer}); replace its URL.")
    if isinstance(target, Conversation) and not name and status not in (400, 413):
        return ProviderDown(f"The reply ({answer}) is not from Slack's API. Check slack_api_url and any proxy.")
    return Fail(f"Slack refused the message to {target.name} ({answer}).{details}")


def _details(data: dict[str, Any]) -> str:
    """Which blocks Slack found fault with."""
    places = re.findall(r"json-pointer:(/blocks[\w/]{0,80})", str(data.get("response_metadata", "")))
    return f" See {', '.join(list(dict.fromkeys(places))[:5])}." if places else ""

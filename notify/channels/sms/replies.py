"""Sorts Vonage's answers into accepted, temporary, permanent and unknown."""

from notify.channels.base import Receipt
from notify.channels.http_replies import MAYBE_ACCEPTED, HttpReply, NoReply, temporary_failure
from notify.errors import Fail, InvalidRoute, NotifyError, ProviderDown, Release, Retry, UnknownOutcome

# Vonage's limits are per second.
_THROTTLE_WAIT = 1.0
_CREDENTIALS = "Check vonage_key and vonage_secret."
_SIGNATURES = "The account demands signed requests; have Vonage allow vonage_key and vonage_secret alone."
_STATUSES: dict[str, tuple[type[NotifyError], str]] = {
    "1": (Release, "Too many messages a second."),
    "2": (Fail, "A parameter is missing."),
    "3": (Fail, "A parameter is invalid."),
    "4": (ProviderDown, _CREDENTIALS),
    "5": (Retry, "It had an internal error."),
    "6": (Fail, "It cannot process or route this message."),
    "7": (InvalidRoute, "The number is barred; stop sending to it."),
    "8": (ProviderDown, "The account of vonage_key is barred; ask Vonage's support."),
    "9": (ProviderDown, "The account of vonage_key has no credit; top it up."),
    "10": (Retry, "Too many connections are open."),
    "11": (ProviderDown, "The account of vonage_key is not enabled for the SMS API; ask Vonage's support."),
    "12": (Fail, "The message is too long."),
    "14": (ProviderDown, _SIGNATURES),
    # 15 and 29 need the operator too, but depend on the destination, so other deliveries may still go.
    "15": (Retry, "The sender is not allowed there. Check sms_from or from_(); North America needs a Vonage number."),
    "22": (Fail, "The network code is invalid."),
    "23": (Fail, "The account's callback URL is invalid."),
    "29": (Retry, "A trial account sends only to its test numbers; add this one, or top the account up."),
    "32": (ProviderDown, _SIGNATURES),
    "33": (InvalidRoute, "The number is deactivated; stop sending to it."),
}
_GRAVEST_FIRST = (InvalidRoute, Fail, ProviderDown, Retry, Release)


def outcome_of(reply: HttpReply | NoReply) -> Receipt | NotifyError:
    if isinstance(reply, NoReply) or not 200 <= reply.status < 300:
        return http_failure(reply)
    parts = reply.json().get("messages")
    if not (isinstance(parts, list) and parts and all(map(_has_status, parts))):
        return UnknownOutcome("Vonage's reply cannot be read, so the SMS may have been sent.")
    ids = [str(part.get("message-id") or "") for part in parts if str(part["status"]) == "0"]
    refused = [str(part["status"]) for part in parts if str(part["status"]) != "0"]
    if not refused:
        return Receipt(ids[0] or None, parts=tuple(filter(None, ids)))

    status = min(refused, key=lambda status: _GRAVEST_FIRST.index(_meaning(status)[0]))
    kind, advice = _meaning(status)
    if ids:
        # A part cannot be sent by itself, and the whole again would repeat those that were accepted.
        return Fail(
            f"Vonage accepted {len(ids)} of the SMS's {len(parts)} parts ({', '.join(ids)}) and refused the rest "
            f"with status {status}. {advice} It was not sent again, since that would repeat the accepted parts."
        )
    text = f"Vonage refused the SMS with status {status}. {advice}"
    if status in ("2", "3", "6") or status not in _STATUSES:
        said = next(part.get("error-text") for part in parts if str(part["status"]) == status)
        text += f" It said: {said!r:.200}" if said else ""
    return Release(text, after=_THROTTLE_WAIT) if kind is Release else kind(text)


def http_failure(reply: HttpReply | NoReply) -> NotifyError:
    if isinstance(reply, NoReply):
        if reply.request_left:
            return UnknownOutcome(f"Vonage's reply was lost ({reply.cause}), so the SMS may have been sent.")
        return ProviderDown(f"Cannot connect to Vonage: {reply.cause}. Check the network and vonage_host.")
    status = reply.status
    if status == 429:
        return Release("Vonage's rate limit was reached.", after=reply.wait(_THROTTLE_WAIT))
    if status in MAYBE_ACCEPTED:
        return UnknownOutcome(f"Vonage's reply (HTTP {status}) does not say whether the SMS was sent.")
    if status >= 500 or status == 408:
        return temporary_failure(f"Vonage cannot take the SMS now (HTTP {status}).", reply)
    if status in (401, 403):
        return ProviderDown(f"Vonage refused the login (HTTP {status}). {_CREDENTIALS}")
    if status == 402:
        return ProviderDown(f"Vonage answered HTTP 402. {_STATUSES['9'][1]}")
    if status in (400, 413, 414, 422):
        return Fail(f"Vonage refused the SMS (HTTP {status}).")
    return ProviderDown(f"The reply (HTTP {status}) is not from Vonage's API. Check vonage_host and any proxy.")


def _has_status(part: object) -> bool:
    return isinstance(part, dict) and str(part.get("status")).isdecimal()


def _meaning(status: str) -> tuple[type[NotifyError], str]:
    return _STATUSES.get(status, (Fail, "See Vonage's list of SMS errors."))

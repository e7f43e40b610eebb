"""The models of a whole claim are loaded at once, and each job gets its own copies."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from notify.errors import HiddenModel, MissingModel
from notify.jobs import tombstones
from notify.jobs.execution.attempt import Attempt
from notify.jobs.runtime import Runtime
from notify.orm.base import Key
from notify.payload.codec import Decoder
from notify.tenancy import TenantId, load_tenant

_Users = dict[Key, list[Attempt]]
"""The attempts that need each key."""


def read_body(attempt: Attempt) -> None:
    body = msgspec.json.decode(attempt.envelope.body)
    if attempt.envelope.policy.encrypted and isinstance(body, str):
        body = msgspec.json.decode(attempt.current.app.cipher.decrypt(body))
    attempt.body = body


def load_models(app: Runtime, attempts: Sequence[Attempt]) -> None:
    """Read the payloads and load their models. An error becomes the `problem` of only the attempts that it concerns."""
    decoder = Decoder(app.orm)
    wanted: defaultdict[tuple[TenantId | None, type], _Users] = defaultdict(lambda: defaultdict(list))
    for attempt in attempts:
        try:
            read_body(attempt)
            # Most jobs name no model, and their text shows it sooner than a walk would.
            may_have_models = attempt.envelope.policy.encrypted or '"model"' in attempt.job.envelope
            for cls, key in decoder.models_in(attempt.body) if may_have_models else ():
                wanted[load_tenant(attempt.envelope.tenant), cls][key].append(attempt)
        except Exception as error:
            attempt.problem = error
    for (tenant, cls), users in wanted.items():
        try:
            with app.tenants.entered(tenant):
                _load_apart(app, cls, users)
        except Exception as error:
            _blame(users, error)


def _load_apart(app: Runtime, cls: type, users: _Users) -> None:
    """Load the models. If that fails, each half is tried alone, until the rows at fault are found."""
    try:
        _load(app, cls, users)
    except Exception as error:
        if len(users) == 1:
            _blame(users, error)
            return
        app.orm.load(cls, [])  # raises if no row is at fault, as when the database is away
        pairs = list(users.items())
        for half in (pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]):
            _load_apart(app, cls, dict(half))


def _blame(users: _Users, error: Exception) -> None:
    for group in users.values():
        for attempt in group:
            attempt.problem = error


def _load(app: Runtime, cls: type, users: _Users) -> None:
    found = app.orm.load(cls, [key for key in users if key])
    missing = [key for key in users if key and key not in found]
    hidden = app.orm.hidden(cls, missing) if missing else ()
    deleted_at = tombstones.rows_deleted_at(app, found)
    for key, group in users.items():
        for attempt in group:
            attempt.shares_models |= len(group) > 1
            is_another = attempt.envelope.created_at < deleted_at.get(key, 0.0)
            attempt.models[cls, key] = None if is_another else found.get(key)
            (attempt.hidden.add if key in hidden else attempt.hidden.discard)((cls, key))


def decode(attempt: Attempt, part: str, *, missing_as_none: bool = False) -> Any:
    """Decode a part of the payload, with its models in the job's session. Call it off the event loop."""

    def lookup(cls: type, key: Key) -> Any:
        model = attempt.models[cls, key]
        if model is not None:
            return attempt.current.job_session.adopt(model, shared=attempt.shares_models)
        if missing_as_none:
            return None
        name = f"{cls.__name__} {', '.join(map(str, key))}"
        if (cls, key) in attempt.hidden:
            raise HiddenModel(
                f"The worker cannot see {name}, which a filter or row-level security may hide. Set tenancy or "
                "session_factory so that it can. To skip such jobs, set delete_when_missing=True."
            )
        raise MissingModel(f"{name} has been deleted. To skip such jobs, set delete_when_missing=True.")

    try:
        return Decoder(attempt.current.app.orm, lookup).decode(attempt.body.get(part))
    except Exception as error:
        attempt.problem = error
        raise


def reload(attempt: Attempt) -> None:
    """Read the payload and its models afresh, for a hook that runs after the attempt."""
    attempt.problem = None
    load_models(attempt.current.app, [attempt])
    if attempt.problem is not None:
        raise attempt.problem

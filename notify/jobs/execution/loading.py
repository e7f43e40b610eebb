"""The models of a whole claim are loaded at once, and each job gets its own copies."""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from notify.errors import HiddenModel, MissingModel, StoreError
from notify.jobs import blobs, tombstones
from notify.jobs.envelope import BlobRef
from notify.jobs.execution.attempt import Attempt, Interrupted
from notify.jobs.runtime import Runtime
from notify.orm.base import Key
from notify.payload.codec import Decoder
from notify.payload.texts import texts_in
from notify.tenancy import TenantId, load_tenant

_Users = dict[Key, list[Attempt]]
"""The attempts that need each key."""


class _Parsed(NamedTuple):
    """A parsed blob is shared by its jobs. Nothing changes it, and decoding gives each job objects of its own."""

    tree: Any
    models: list[tuple[type, Key]]


_MOST_KEPT_BYTES = 4_000_000
_recent: "weakref.WeakKeyDictionary[Runtime, dict[BlobRef, _Parsed]]" = weakref.WeakKeyDictionary()
_parse_json = msgspec.json.Decoder().decode


def read_body(attempt: Attempt) -> None:
    """Parse the job's own part of the payload."""
    attempt.body = _parse(attempt, attempt.envelope.body) or {}


def _parse(attempt: Attempt, text: msgspec.Raw | str) -> Any:
    tree = _parse_json(text)
    if attempt.envelope.policy.encrypted and isinstance(tree, str):
        return _parse_json(attempt.current.app.cipher.decrypt(tree))
    return tree


def _parse_blob(app: Runtime, ref: BlobRef, user: Attempt) -> _Parsed:
    """The latest are kept, since the jobs of one blob fill many claims, and a digest's job reads its items' alone."""
    recent = _recent.setdefault(app, {})
    if (parsed := recent.get(ref)) is None:
        tree = _parse(user, app.store.read_alone(partial(blobs.read, id=ref.id)))
        if ref.size + sum(each.size for each in list(recent)) > _MOST_KEPT_BYTES:
            recent.clear()
        parsed = recent[ref] = _Parsed(tree, list(dict.fromkeys(Decoder(app.orm).models_in(tree))))
    return parsed


def load_models(app: Runtime, attempts: Sequence[Attempt]) -> None:
    """Read the payloads and load their models. An error becomes the `problem` of only the attempts that it concerns."""
    decoder = Decoder(app.orm)
    wanted: defaultdict[tuple[TenantId | None, type], _Users] = defaultdict(lambda: defaultdict(list))
    sharing: defaultdict[tuple[str, BlobRef], list[Attempt]] = defaultdict(list)

    def want(attempt: Attempt, models: Iterable[tuple[type, Key]]) -> None:
        for cls, key in models:
            wanted[load_tenant(attempt.envelope.tenant), cls][key].append(attempt)

    for attempt in attempts:
        envelope, attempt.classes = attempt.envelope, decoder.classes
        try:
            attempt.body = _parse(attempt, envelope.body) or {}
            # Most jobs name no model or one, and their text shows it sooner than a whole walk would.
            if (most := None if envelope.policy.encrypted else attempt.job.envelope.count('"model"')) != 0:
                want(attempt, islice(decoder.models_in(attempt.body), most))
            for named in blobs.shared_parts(envelope) if envelope.blobs else ():
                sharing[named].append(attempt)
        except Exception as error:
            attempt.problem = error
    for (part, ref), group in sharing.items():
        try:
            parsed = _parse_blob(app, ref, group[0])
            for attempt in group:
                attempt.body[part] = parsed.tree
                want(attempt, parsed.models)
        except Exception as error:
            _blame([group], error)
    for (tenant, cls), users in wanted.items():
        try:
            with app.tenants.entered(tenant):
                _load_apart(app, cls, users)
        except Exception as error:
            _blame(users.values(), error)


def _load_apart(app: Runtime, cls: type, users: _Users) -> None:
    """Load the models. If that fails, each half is tried alone, until the rows at fault are found."""
    try:
        _load(app, cls, users)
    except Exception as error:
        if len(users) == 1:
            _blame(users.values(), error)
            return
        app.orm.load(cls, [])  # raises if no row is at fault, as when the database is away
        pairs = list(users.items())
        for half in (pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]):
            _load_apart(app, cls, dict(half))


def _blame(groups: Iterable[list[Attempt]], error: Exception) -> None:
    for group in groups:
        for attempt in group:
            attempt.problem = error


def _load(app: Runtime, cls: type, users: _Users) -> None:
    found = app.orm.load(cls, [key for key in users if key])
    missing = [key for key in users if key and key not in found]
    hidden = app.orm.hidden(cls, missing) if missing else ()
    deleted_at = tombstones.rows_deleted_at(app, found)
    for key, group in users.items():
        name, model = (cls, key), found.get(key)
        for attempt in group:
            attempt.shares_models |= len(group) > 1
            is_another = key in deleted_at and attempt.envelope.created_at < deleted_at[key]
            attempt.models[name] = None if is_another else model
            if key in hidden:
                attempt.hidden |= {name}
            elif attempt.hidden:
                attempt.hidden -= {name}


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

    def read_overflow() -> bytes:
        """It is read only now, so that a claim does not hold the attachments of all its jobs."""
        try:
            return blobs.read_overflow(app.store, app.cipher, attempt.envelope)
        except StoreError as error:
            raise Interrupted(str(error)) from None

    app = attempt.current.app
    decoder = Decoder(app.orm, lookup, attempt.classes, read_overflow)
    try:
        return decoder.decode(attempt.body.get(part))
    except Exception as error:
        attempt.problem = error
        raise
    finally:
        if decoder.long_texts and attempt.envelope.policy.encrypted:
            attempt.secrets += texts_in(decoder.long_texts)


def reload(attempt: Attempt) -> None:
    """Read the payload and its models afresh, for a hook that runs after the attempt."""
    attempt.problem = None
    load_models(attempt.current.app, [attempt])
    if attempt.problem is not None:
        raise attempt.problem

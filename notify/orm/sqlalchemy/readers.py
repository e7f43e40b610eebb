"""Finds the session through which the caller would run a query, so that `send_to_many` keeps its filters."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Table, inspect
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Mapper, Session

from notify.errors import TransactionError
from notify.orm.sqlalchemy import compat, connection_hooks, session_hooks
from notify.orm.sqlalchemy.connection_hooks import Effect
from notify.orm.sqlalchemy.session_hooks import SessionState, effects_of, state_of_session
from notify.orm.sqlalchemy.sessions import is_own
from notify.orm.sqlalchemy.transactions import is_open, refuse_unawaited, sessions_of


def find_reader(
    mapper: Mapper[Any], joined: Session | None, models: Sequence[Any], scoped: Session | None
) -> Session | None:
    in_use = [
        w.session for w in session_hooks.open_here(SessionState) if w.session and (w.is_used or not is_own(w.session))
    ]
    for sessions in ([joined], sessions_of(models), in_use, [scoped], [session_hooks.idle_here()]):
        if found := [session for session in sessions if session is not None and _can_read(session, mapper)]:
            if any(
                _filters_of(session) != _filters_of(found[-1]) or session.bind != found[-1].bind for session in found
            ):
                raise _ambiguous(f"{len(found)} sessions here could run this query, and their filters may differ.")
            return found[-1]
    return None


def refuse_unseen_filters(own: Session) -> None:
    """The caller's session cannot be told if it has run nothing on this thread, as under a FastAPI dependency."""
    others = (each for each in compat.all_sessions() if not is_own(each) and not session_hooks.is_closed(each))
    if any((filters := _filters_of(session)) and filters != _filters_of(own) for session in others):
        raise _ambiguous("A session with filters of its own is open, and this call cannot tell whether it is yours.")


def _ambiguous(cause: str) -> TransactionError:
    return TransactionError(
        f"{cause} Give send_to_many a query of that session's, or session=<the one to read through>."
    )


def _filters_of(session: Session) -> list[object]:
    """What may make it see other rows than a plain session does."""
    filters: list[object] = [
        h for h in compat.hooks_of(session) if not getattr(h, "__module__", "").startswith("notify.")
    ]
    if filters:
        filters.append({key: value for key, value in session.info.copy().items() if not _is_ours(key)})
    if session.bind is not None and (schemas := session.bind.get_execution_options().get("schema_translate_map")):
        filters.append(schemas)
    if any(Effect.CONFIGURES in effect for effect in effects_of(session)):
        filters.append(session)
    return filters


def _is_ours(key: object) -> bool:
    return (key if isinstance(key, str) else type(key).__module__).startswith("notify.")


def _can_read(session: Session, mapper: Mapper[Any]) -> bool:
    """Not one that has failed, or that is on a database without that table."""
    if not (is_open(session) if session.in_transaction() else session.autobegin):
        return False
    refuse_unawaited(session, "asend_to_many")
    if type(session).get_bind is not Session.get_bind:
        return True
    with suppress(UnboundExecutionError), leaving_idle(session):
        connection, table = session.connection(bind_arguments={"mapper": mapper}), mapper.tables[0]
        origin = connection_hooks.origin_of(connection)
        if not isinstance(table, Table) or (origin is not None and origin.schema_map):
            return True
        return inspect(connection).has_table(table.name, connection.schema_for_object(table))
    return False


@contextmanager
def leaving_idle(session: Session) -> Iterator[Session]:
    """End a transaction that the block's reads have begun, so that the user's next `begin()` still works."""
    was_idle = not session.in_transaction()
    try:
        yield session
    finally:
        if was_idle and (transaction := session.get_transaction()) is not None:
            watch = state_of_session(session)
            has_written = any(Effect.WRITES in effect for effect in watch.effects.values())
            if not (has_written or watch.holds or compat.watch_changes(session)()):
                transaction.close()  # unlike a rollback, it expires nothing

"""A tenant's preferences are the defaults and locks for all its recipients."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from notify._util.aio import as_async
from notify.errors import UsageError
from notify.notifications.preferences import PreferenceRules, Rule, checked_rule, edited, read, tenant_key
from notify.tenancy import TenantId

if TYPE_CHECKING:
    from notify.app import App


class TenantPreferences:
    """A default yields to the recipient's own choice, and a lock does not. An argument that is left out means all."""

    def __init__(self, app: "App", tenant: TenantId) -> None:
        self._app = app
        self._key = tenant_key(tenant)

    def disable(self, category: str | None = None, channel: str | None = None, *, locked: bool = False) -> None:
        """Without `locked`, this also ends the lock that has the same arguments."""
        self._change(Rule(category, channel, False), locked)

    def enable(self, category: str | None = None, channel: str | None = None, *, locked: bool = False) -> None:
        """An opt-in category is turned on only by naming it. No arguments remove all defaults and locks."""
        if category is not None or channel is not None:
            self._change(Rule(category, channel, True), locked)
        elif locked:
            raise UsageError("enable(locked=True) needs a category or a channel. A bare enable() removes all rules.")
        else:
            self._change(Rule(None, None, True), False, unlocks=lambda _: True)

    def unlock(self, category: str | None = None, channel: str | None = None) -> None:
        """Remove the locks on this category or channel. Recipients' own choices, and the defaults, apply again."""
        rule = checked_rule(self._app, Rule(category, channel, True))
        self._edit(lambda stored: _unlock(stored, lambda lock: rule.covers(*lock.scope)))

    def choices(self) -> PreferenceRules:
        """Return the defaults as `.rules`, and the locks as `.locked.rules`."""
        stored = read(self._app.notifier.store, self._key)
        stored.locked = stored.locked or PreferenceRules()
        return stored

    async def adisable(self, category: str | None = None, channel: str | None = None, *, locked: bool = False) -> None:
        await as_async(self.disable, category, channel, locked=locked)

    async def aenable(self, category: str | None = None, channel: str | None = None, *, locked: bool = False) -> None:
        await as_async(self.enable, category, channel, locked=locked)

    async def aunlock(self, category: str | None = None, channel: str | None = None) -> None:
        await as_async(self.unlock, category, channel)

    async def achoices(self) -> PreferenceRules:
        return await as_async(self.choices)

    def _change(self, given: Rule, locked: bool, unlocks: Callable[[Rule], bool] | None = None) -> None:
        rule = checked_rule(self._app, given)
        category = self._app.categories.get(rule.category or "")
        if category and category.required and not rule.allowed:
            raise UsageError(f"The category {rule.category!r} is required, so a tenant cannot disable it.")

        def edit(stored: PreferenceRules) -> None:
            if locked:
                stored.locked = stored.locked or PreferenceRules()
                stored.locked.add([rule])
            else:
                stored.add([rule])
                _unlock(stored, unlocks or (lambda lock: lock.scope == rule.scope))

        self._edit(edit)

    def _edit(self, edit: Callable[[PreferenceRules], object]) -> None:
        def write(connection: Connection) -> None:
            with edited(connection, self._key) as stored:
                edit(stored)

        self._app.notifier.store.transact(write)


def _unlock(stored: PreferenceRules, unlocks: Callable[[Rule], bool]) -> None:
    kept = [lock for lock in stored.locked.rules if not unlocks(lock)] if stored.locked else []
    stored.locked = PreferenceRules(kept) if kept else None

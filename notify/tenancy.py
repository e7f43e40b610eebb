"""Each call belongs to a tenant or to none, and a worker enters that tenant to run its job."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote
from uuid import UUID

from notify.errors import ConfigurationError, OptionError, UsageError

TenantId = str | int | UUID
StoredTenant = str | int | dict[str, str]
_LONGEST = 100
_PREFIX = re.compile(r"tenant:[^/]+/")
_NOTHING = nullcontext()
_UNREADABLE = object()
_COLOR = re.compile(r"#(?:[0-9a-f]{3}){1,2}")
_WEB_URL = re.compile(r"""(?i:https?)://[A-Za-z0-9.-]{1,253}(?::[0-9]{1,5})?(?:[/?#][^\s"<>\\]{,2000})?""")
_LONGEST_NAME = 200


class Tenant:
    """A tenant's profile says how its messages look, and whose accounts carry them. What is blank is the app's.

    It is no dataclass, so that its credentials cannot be stored in a job.
    """

    __slots__ = ("color", "logo", "mail_from", "mail_url", "name", "slack_token", "sms_from", "sms_url", "url")

    def __init__(
        self,
        *,
        name: str | None = None,
        url: str | None = None,
        logo: str | None = None,
        color: str | None = None,
        mail_from: str | None = None,
        mail_url: object | Sequence[object] = None,
        sms_from: str | None = None,
        sms_url: object | Sequence[object] = None,
        slack_token: str | None = None,
    ) -> None:
        self.name = " ".join("".join(c if c >= " " else " " for c in _text("name", name) or "").split()) or None
        self.url, self.logo = _web_url("url", url), _web_url("logo", logo)
        self.color = _color(_text("color", color))
        self.mail_from, self.mail_url = _text("mail_from", mail_from), _providers(mail_url)
        self.sms_from, self.sms_url = _text("sms_from", sms_from), _providers(sms_url)
        self.slack_token = _text("slack_token", slack_token)
        if len(self.name or "") > _LONGEST_NAME:
            raise ConfigurationError(f"Tenant(name=...) takes up to {_LONGEST_NAME} characters.")
        if self.mail_url and not self.mail_from:
            raise ConfigurationError("Tenant(mail_url=...) needs mail_from too, since the app's sender is not its own.")

    @property
    def is_branded(self) -> bool:
        return bool(self.name or self.url or self.logo or self.color)

    def __repr__(self) -> str:
        return f"Tenant(name={self.name!r})"


def _text(field: str, given: object) -> str | None:
    """No error repeats a value, since it may be a credential in the wrong place."""
    if not isinstance(given, str | None):
        raise ConfigurationError(f"Tenant({field}=...) takes a str, not a {type(given).__name__}.")
    return "".join(given or "").strip() or None  # a plain str, also from markup


def _web_url(field: str, given: object) -> str | None:
    if (url := _text(field, given)) and not (_WEB_URL.fullmatch(url) and url.isprintable()):
        raise ConfigurationError(f"Tenant({field}=...) takes a URL such as https://example.com/, with no login.")
    return url


def _color(given: str | None) -> str | None:
    if given is None:
        return None
    if not _COLOR.fullmatch(color := given.lower()):
        raise ConfigurationError('Tenant(color=...) takes a colour in hexadecimal, such as "#7a1fa2".')
    return color if len(color) == 7 else "#" + "".join(digit * 2 for digit in color[1:])


def _providers(given: object) -> tuple[object, ...]:
    if given is None or (isinstance(given, str) and not given.strip()):
        return ()
    return tuple(given) if isinstance(given, list | tuple) else (given,)


@dataclass(frozen=True, slots=True, kw_only=True)
class Tenancy:
    """A tenancy tells the library which tenant a call belongs to, and how a worker enters that tenant."""

    current: Callable[[], TenantId | None] | None = None
    """This is called at each send, dispatch and inbox call."""
    enter: Callable[[Any], AbstractContextManager[object]] | None = None
    """A worker loads models, renders and runs hooks inside `enter(tenant)`."""
    profile: Callable[[Any], Tenant | None] | None = None
    """This is called at delivery, inside `enter(tenant)`, and its answer is kept for a short while."""
    shared_users: bool = False
    """Whether a recipient is the same person in every tenant, as with one table of users."""

    def __post_init__(self) -> None:
        for name, example in (("current", "org_id.get"), ("enter", "a @contextmanager that takes the tenant")):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise ConfigurationError(f"Tenancy({name}=...) takes a function, such as {example}.")
        if not (self.profile is None or callable(self.profile)) or inspect.iscoroutinefunction(self.profile):
            raise ConfigurationError("Tenancy(profile=...) takes a sync function that returns the tenant's Tenant.")
        if not isinstance(self.shared_users, bool):
            raise ConfigurationError("Tenancy(shared_users=...) takes True or False.")


class Tenants:
    """The tenants of one app. Without a `Tenancy` there is none, and nothing is scoped."""

    def __init__(self, tenancy: Tenancy | None) -> None:
        self.tenancy = tenancy
        # The tenant that was entered, and what the user's `current` gave just after.
        self._entered: ContextVar[tuple[TenantId | None, object] | None] = ContextVar("notify_tenant", default=None)

    def current(self) -> TenantId | None:
        if self.tenancy is None:
            return None
        if (entered := self._entered.get()) is None:
            return _checked(self._read(), "Tenancy.current gave")
        tenant, at_entry = entered
        now = self._try_to_read()
        # The user's code may have moved on to another tenant since.
        return tenant if now is _UNREADABLE or now == at_entry else _checked(now, "Tenancy.current gave")

    def _read(self) -> object:
        try:
            return self.tenancy.current() if self.tenancy and self.tenancy.current else None
        except LookupError as error:
            if type(error) is not LookupError:
                raise
            return None  # a ContextVar that is not set

    def _try_to_read(self) -> object:
        try:
            return self._read()
        except Exception:
            return _UNREADABLE  # it may need a request, and a worker has none

    def entered(self, tenant: TenantId | None) -> AbstractContextManager[object]:
        """A block that belongs to `tenant`, or to none."""
        if self.tenancy is None:
            if tenant is None:
                return _NOTHING
            raise ConfigurationError("This job belongs to a tenant, but this process has no configure(tenancy=...).")
        return _Entered(self, tenant, self.tenancy.enter)

    def of_call(self, options: Mapping[str, Any]) -> AbstractContextManager[object]:
        """A block for a call, which may name its tenant."""
        if "tenant" not in options:
            return _NOTHING
        if self.tenancy is None and options["tenant"] is not None:
            raise OptionError("tenant= needs configure(tenancy=Tenancy(...)).")
        return self.entered(_checked(options["tenant"], "tenant= is"))

    def if_given(self, tenant: TenantId | None) -> AbstractContextManager[object]:
        """A block for a call whose `tenant` argument is None for the current one."""
        return _NOTHING if tenant is None else self.of_call({"tenant": tenant})

    def key_parts(self) -> tuple[str, ...]:
        """What keeps the current tenant's keys, such as idempotency keys, apart from those of others."""
        return () if (tenant := self.current()) is None else (str(tenant),)

    def named(self, tenant: object, call: str) -> TenantId:
        """Return the checked id that a call about one tenant was given."""
        if self.tenancy is None:
            raise UsageError(f"{call} needs configure(tenancy=Tenancy(...)).")
        if (checked := _checked(tenant, f"{call} was given")) is None:
            raise UsageError(f"{call} takes a tenant's id, not None.")
        return checked

    def own_key(self, key: str, *, may_be_anothers: bool = False) -> str:
        """A recipient's key in the current tenant. With `may_be_anothers`, one that names a tenant stays as it is."""
        if self.tenancy is None or self.tenancy.shared_users or (may_be_anothers and _PREFIX.match(key)):
            return key
        if (tenant := self.current()) is None:
            return key
        prefix = prefix_of(tenant)
        return key if key.startswith(prefix) else prefix + key

    def key_in(self, tenant: str | None, key: str) -> str:
        """Return the key that `key` means under a `tenant=` filter. One that names a tenant stays as it is."""
        if self.tenancy is None or self.tenancy.shared_users or tenant is None or prefix_in(key):
            return key
        return prefix_of(tenant) + key

    def of_key(self, key: str) -> TenantId | None:
        """Return the tenant that a recipient's key names. A shared user's is the current one."""
        if self.tenancy is None or self.tenancy.shared_users:
            return self.current()
        if (tenant := self.current()) is not None and key.startswith(prefix_of(tenant)):
            return tenant
        return tenant_in(key)


class _Entered:
    """This is the block of `Tenants.entered`. Each delivery has one, and a generator would cost three times as much."""

    def __init__(self, tenants: Tenants, tenant: TenantId | None, enter: Callable[[Any], Any] | None) -> None:
        self._tenants = tenants
        self._tenant = tenant
        self._enter = enter
        self._block: AbstractContextManager[object] = _NOTHING

    def __enter__(self) -> None:
        if self._tenant is not None and self._enter is not None:
            self._block = self._enter(self._tenant)
            if not isinstance(self._block, AbstractContextManager):
                raise ConfigurationError("Tenancy.enter must return a sync context manager. Put @contextmanager on it.")
            self._block.__enter__()
        self._token = self._tenants._entered.set((self._tenant, self._tenants._try_to_read()))

    def __exit__(self, *error: Any) -> bool | None:
        self._tenants._entered.reset(self._token)
        return self._block.__exit__(*error)


def prefix_of(tenant: TenantId) -> str:
    return f"tenant:{quote(str(tenant), safe='')}/"


def prefix_in(key: str) -> str:
    return found[0] if (found := _PREFIX.match(key)) else ""


def tenant_in(key: str) -> str | None:
    return unquote(prefix_in(key)[len("tenant:") : -1]) or None


def without_tenant(options: Mapping[str, Any]) -> Mapping[str, Any]:
    return {name: value for name, value in options.items() if name != "tenant"} if "tenant" in options else options


def dump_tenant(tenant: TenantId | None) -> StoredTenant | None:
    return {"uuid": str(tenant)} if isinstance(tenant, UUID) else tenant


def load_tenant(stored: StoredTenant | None) -> TenantId | None:
    return UUID(stored["uuid"]) if isinstance(stored, dict) else stored


def spelled_with_type(tenant: TenantId) -> str:
    """Return the id as a URL carries it, so that `profile` and `enter` get the type that they expect."""
    return f"{'uuid' if isinstance(tenant, UUID) else type(tenant).__name__}/{quote(str(tenant), safe='')}"


def read_with_type(kind: str, text: str) -> TenantId | None:
    read: dict[str, Callable[[str], object]] = {"str": str, "int": int, "uuid": UUID}
    try:
        return _checked(read[kind](text), "")
    except (KeyError, ValueError, UsageError):
        return None


def tenant_text(tenant: TenantId | StoredTenant | None) -> str | None:
    """Return a tenant's id as the tables hold it, where 7 and "7" are one tenant."""
    return None if tenant is None else tenant["uuid"] if isinstance(tenant, dict) else str(tenant)


def tenant_filter(tenant: object) -> str | None:
    """Return the checked text of a `tenant=` filter."""
    return tenant_text(_checked(tenant, "tenant= is"))


def _checked(tenant: object, source: str) -> TenantId | None:
    if tenant is None or isinstance(tenant, UUID):
        return tenant
    if isinstance(tenant, bool) or not isinstance(tenant, str | int):
        raise UsageError(f"{source} a {type(tenant).__name__}. A tenant goes by its id: a str, int, UUID or None.")
    plain = "".join(tenant) if isinstance(tenant, str) else int(tenant)  # also from an enum
    if not (0 < len(str(plain)) <= _LONGEST and str(plain).isprintable()):
        raise UsageError(f"{source} {plain!r:.40}. A tenant's id is printable text of 1 to {_LONGEST} characters.")
    return plain

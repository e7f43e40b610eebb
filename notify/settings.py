"""The settings: from `configure(...)`, then `NOTIFY_<NAME>`, then `.env`."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from inspect import get_annotations
from pathlib import Path
from typing import Annotated, Any, TypedDict, TypeVar
from zoneinfo import ZoneInfo

from pydantic import (
    AnyHttpUrl,
    BeforeValidator,
    Field,
    InstanceOf,
    IPvAnyNetwork,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from notify._util.project import read_env_file
from notify._util.text import suggestion
from notify._util.timezones import zone_named
from notify.channels.base import Channel
from notify.channels.mail.outgoing import checked_mailbox
from notify.channels.providers import Provider
from notify.channels.sms.vonage.receipts import SignatureMethod
from notify.channels.staging import checked_pattern
from notify.errors import ConfigurationError, InvalidRoute, UsageError
from notify.i18n.locales import normalize_locale
from notify.jobs.execution.handler import JOBS_LANE
from notify.jobs.options import Rate, category_name, queue_name, read_rate
from notify.jobs.runtime import Framework
from notify.monitoring.thresholds import Alerts
from notify.notifications.categories import Category
from notify.queues.base import DEFAULT
from notify.queues.broker import Broker
from notify.queues.urls import WITHOUT_BROKER, broker_for
from notify.supervisor.pools import Pool
from notify.tenancy import Tenancy

T = TypeVar("T")
_CHANNEL_NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")
SHORTEST_KEY = 16
_Providers = str | Provider | Sequence[str | Provider]


class Arguments(TypedDict, total=False):
    """What `configure` takes. docs/configuration.md explains each."""

    database: Any
    session_factory: Callable[[], Any] | None
    framework: Framework
    tenancy: Tenancy | None
    queue_url: str | Broker
    connections: Mapping[str, str | Broker]
    mail_url: _Providers | None
    mail_from: str | None
    mailers: Mapping[str, _Providers]
    slack_token: str | None
    slack_api_url: str | None
    vonage_key: str | None
    vonage_secret: str | None
    vonage_host: str | None
    vonage_signature_secret: str | None
    vonage_signature_method: SignatureMethod
    webhook_secret: str | Sequence[str] | None
    webhook_allow: Sequence[str]
    sms_url: _Providers | None
    sms_from: str | None
    sms_region: str | None
    push_url: _Providers | None
    sandbox: bool
    sandbox_folder: str | Path
    allow_only: str | Sequence[str] | None
    redirect_mail_to: str | None
    templates: str | Path
    translations: str | Path
    locale: str
    timezone: str | ZoneInfo
    listeners: Sequence[str] | None
    app_name: str | None
    url: str | None
    portal_url: str | None
    secret_key: str | None
    old_secret_keys: Sequence[str]
    link_schemes: Sequence[str]
    channels: Mapping[str, Channel]
    categories: Mapping[str, Category | str | Mapping[str, Any]] | None
    rate_limits: Mapping[str, str]
    pools: Mapping[str, Pool | Mapping[str, Any]]
    environment: str
    alerts: Alerts | Mapping[str, Any] | None
    dashboard_token: str | None
    keep_days: float
    inbox_keep_days: float | None
    lease: float | timedelta


def _split(separator: str) -> BeforeValidator:
    return BeforeValidator(
        lambda value: [*filter(None, re.split(separator, value.strip()))] if isinstance(value, str) else value or []
    )


def _providers(value: object) -> object:
    if isinstance(value, str):
        return [*filter(None, re.split(r"[,\s]+(?=[a-z][a-z0-9+-]*://)", value.strip()))]
    return value if isinstance(value, list | tuple) else [value] if value else []


def _spaced(value: object) -> object:
    if isinstance(value, list | tuple) and all(isinstance(each, str) for each in value):
        return " ".join(value)
    return value.replace(",", " ") if isinstance(value, str) else value


def _patterns(value: object) -> list[str] | None:
    if value is None or value == "":
        return None
    given = [part for part in value.split(",") if part.strip()] if isinstance(value, str) else value
    # Either reading of an empty list could do harm: everything is sent in staging, or nothing in production.
    if not (isinstance(given, list | tuple | set | frozenset) and given):
        raise ValueError("give a list of at least one pattern, or None to turn the guard off")
    return [checked_pattern(pattern) for pattern in given]


def _mail_address(value: object) -> object:
    if value is None or value == "":
        return None
    try:
        return checked_mailbox(value).address
    except InvalidRoute as error:
        raise ValueError(str(error).rstrip(".")) from None


def _rate(value: object) -> Rate:
    if (rate := read_rate(str(value))) is None:
        raise ValueError(f"{value!r} is not a rate; write one like '30/s', '100/min', '5/10s' or '1000/day'")
    return rate


def _driver(value: object) -> object:
    if value in WITHOUT_BROKER or isinstance(value, Broker):
        return value
    if not isinstance(value, str):
        raise ValueError("give a URL such as redis://host, or a driver such as CeleryQueue(celery_app)")
    try:
        return value.strip() if value.strip() in WITHOUT_BROKER else broker_for(value.strip())
    except ConfigurationError as error:
        raise ValueError(str(error).rstrip(".")) from None


def _zone(value: Any) -> ZoneInfo:
    try:
        return zone_named(value)
    except UsageError as error:
        raise ValueError(str(error).rstrip(".")) from None


def _built(cls: type[T], given: object) -> T:
    """An object, or its fields as a variable's JSON has them."""
    if isinstance(given, cls):
        return given
    if not isinstance(given, Mapping):
        raise ValueError(f"give a {cls.__name__}(...), not a {type(given).__name__}")
    for name in given.keys() - (known := get_annotations(cls)):
        raise ValueError(f"{cls.__name__} has no field {name!r}. {suggestion(name, known).rstrip('.')}")
    try:
        return cls(**given)
    except ConfigurationError as error:
        raise ValueError(str(error).rstrip(".")) from None


def _alerts(value: object) -> Alerts | None:
    return None if value is None else _built(Alerts, json.loads(value) if isinstance(value, str) else value)


def _categories(value: object) -> dict[str, Category]:
    if not isinstance(value, Mapping | None):
        raise ValueError('give each category a name, as in {"news": Category("Product news")}')
    given = {name: Category(each) if isinstance(each, str) else each for name, each in (value or {}).items()}
    return {category_name(name): _built(Category, each) for name, each in given.items()}


def _pools(value: Any) -> dict[str, dict[str, Pool]]:
    def is_environment(entry: object) -> bool:
        return isinstance(entry, Mapping) and all(isinstance(each, Pool | Mapping) for each in entry.values())

    if not isinstance(value, Mapping):
        raise ValueError('give each pool a name, as in {"main": Pool(max_processes=4)}')
    by_environment = value if all(map(is_environment, value.values())) else {"*": value}
    pools = {
        env: {queue_name(name): _built(Pool, pool) for name, pool in own.items()} for env, own in by_environment.items()
    }
    for queue in (queue for own in pools.values() for pool in own.values() for queue in pool.queues):
        queue_name(queue)
    return pools


def _connection_name(value: object) -> str:
    if value in (DEFAULT, *WITHOUT_BROKER):
        raise ValueError(f"{value!r} is a built-in name; the default connection is set by queue_url")
    return queue_name(value)


_Words = Annotated[list[str], NoDecode, _split(r"[,\s]+")]
_Failover = Annotated[list[Any], NoDecode, BeforeValidator(_providers)]
_Driver = Annotated[str | Broker, NoDecode, BeforeValidator(_driver)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="NOTIFY_",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        str_strip_whitespace=True,
        arbitrary_types_allowed=True,
        hide_input_in_errors=True,
    )

    database: Annotated[Any, NoDecode] = Field(None, repr=False)
    session_factory: Any = Field(None, repr=False)
    framework: Annotated[InstanceOf[Framework], NoDecode] = Framework()
    tenancy: Annotated[InstanceOf[Tenancy] | None, NoDecode] = None
    queue_url: _Driver = "database"
    connections: dict[Annotated[str, BeforeValidator(_connection_name)], _Driver] = {}
    mail_url: _Failover = Field([], repr=False)
    mail_from: str | None = None
    mailers: dict[str, _Failover] = Field({}, repr=False)
    slack_token: str | None = Field(None, repr=False)
    slack_api_url: str | None = None
    vonage_key: str | None = Field(None, repr=False)
    vonage_secret: str | None = Field(None, repr=False)
    vonage_host: str | None = None
    vonage_signature_secret: str | None = Field(None, repr=False)
    vonage_signature_method: SignatureMethod = "md5hash"
    webhook_secret: Annotated[str | None, BeforeValidator(_spaced)] = Field(None, repr=False)
    webhook_allow: Annotated[list[IPvAnyNetwork], NoDecode, _split(r"[,\s]+")] = []
    sms_url: _Failover = Field([], repr=False)
    sms_from: str | None = None
    sms_region: str | None = None
    push_url: _Failover = Field([], repr=False)
    sandbox: bool = False
    sandbox_folder: Path = Path(".notify/sandbox")
    allow_only: Annotated[list[str] | None, NoDecode, BeforeValidator(_patterns)] = Field(None, repr=False)
    redirect_mail_to: Annotated[str | None, BeforeValidator(_mail_address)] = None
    templates: Path = Path("templates")
    translations: Path = Path("translations")
    locale: str = "en"
    timezone: Annotated[Any, NoDecode, BeforeValidator(_zone)] = "UTC"
    listeners: Annotated[_Words | None, NoDecode] = None
    app_name: str | None = None
    url: str | None = None
    portal_url: Annotated[str, Field(pattern=r"^https?://[!-;=@-~]+$")] | None = None
    secret_key: Annotated[str, Field(min_length=SHORTEST_KEY)] | None = Field(None, repr=False)
    old_secret_keys: _Words = Field([], repr=False)
    link_schemes: _Words = []
    channels: dict[str, Channel] = {}
    categories: Annotated[dict[str, InstanceOf[Category]], BeforeValidator(_categories)] = {}
    rate_limits: dict[str, Annotated[Rate, BeforeValidator(_rate)]] = {}
    pools: Annotated[dict[str, Any], BeforeValidator(_pools)] = {}
    """By environment, and then by name."""
    environment: str = "production"
    alerts: Annotated[InstanceOf[Alerts] | None, NoDecode, BeforeValidator(_alerts)] = None
    dashboard_token: Annotated[str, Field(pattern=r"^[\w-]{16,}$")] | None = Field(None, repr=False)
    keep_days: float = Field(30, gt=0, le=36500)
    inbox_keep_days: float | None = Field(None, gt=0, le=36500)
    lease: float = Field(30, ge=1, le=86400)

    def own_pools(self) -> dict[str, Pool]:
        pools: dict[str, Pool] | None = self.pools.get(self.environment, self.pools.get("*"))
        if self.pools and pools is None:
            hint = suggestion(self.environment, self.pools)
            raise ConfigurationError(
                f"pools has nothing for the environment {self.environment!r} (NOTIFY_ENVIRONMENT). {hint}"
            )
        return pools or {}

    @property
    def portal_address(self) -> str | None:
        """In ASCII, as a mail's header needs it."""
        if self.portal_url or not (self.url or "").startswith(("http://", "https://")):
            return self.portal_url
        return f"{str(AnyHttpUrl(self.url or '')).partition('?')[0].rstrip('/')}/notify"

    @field_validator("lease", mode="before")
    @classmethod
    def _in_seconds(cls, value: object) -> object:
        return value.total_seconds() if isinstance(value, timedelta) else value

    @field_validator("locale", mode="before")
    @classmethod
    def _known_spelling(cls, value: object) -> str:
        try:
            return normalize_locale(value)
        except UsageError as error:
            raise ValueError(str(error).rstrip(".")) from None

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        """A source inspects the type of every setting, which takes milliseconds, so one with no value is left out."""
        outside = sources["env_settings"], sources["dotenv_settings"]
        for each in outside:  # pydantic-settings 2.8 would take another program's SANDBOX in `.env` for ours
            prefix = each.env_prefix.lower()
            each.env_vars = {name: value for name, value in each.env_vars.items() if name.startswith(prefix)}
        return sources["init_settings"], *(each for each in outside if each.env_vars)

    @field_validator("link_schemes")
    @classmethod
    def _bare_schemes(cls, schemes: list[str]) -> list[str]:
        return [scheme.lower().rstrip(":/") for scheme in schemes]

    @field_validator("channels", mode="before")
    @classmethod
    def _usable_channels(cls, channels: Any) -> Any:
        if not isinstance(channels, Mapping | None):
            raise ValueError('give each channel a name, as in {"push": Push()}')
        for name, channel in (channels or {}).items():
            if not _CHANNEL_NAME.fullmatch(name) or name in (JOBS_LANE, "name", "locale"):
                raise ValueError(
                    f"{name!r} cannot name a channel; use lower-case letters, digits and '_', as in to_<name>"
                )
            if not isinstance(channel, Channel) or type(channel).send is Channel.send:
                raise ValueError(
                    f"{name!r} must be an instance of a Channel subclass with send(self, route, message, delivery)"
                )
        return channels or {}

    @field_validator("mailers")
    @classmethod
    def _one_default(cls, mailers: dict[str, list[Any]], info: ValidationInfo) -> dict[str, list[Any]]:
        if "default" in mailers and info.data.get("mail_url"):
            raise ValueError("mail_url is the mailer named 'default'; set one of the two")
        return mailers


def load(arguments: Mapping[str, Any], root: Path, *, from_environment: bool = True) -> Settings:
    for name in arguments:
        if name not in Settings.model_fields:
            raise ConfigurationError(f"There is no setting {name!r}. {suggestion(name, Settings.model_fields)}")
    if from_environment:
        read_env_file(root)  # a line passed over could leave the sandbox off
    sources = {"_env_file": root / ".env"} if from_environment else {"_env_prefix": "\0"}
    try:
        return Settings(**sources, **arguments)
    except ValidationError as error:
        problem = error.errors()[0]
        name, message = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
        raise ConfigurationError(f"The setting {name} (NOTIFY_{name.upper()}) is wrong: {message}.") from None
    except SettingsError as error:
        raise ConfigurationError(f'{error}. Write it as JSON, such as {{"name": "value"}}.') from None

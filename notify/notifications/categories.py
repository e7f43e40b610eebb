"""Categories group the notifications that people choose about, and `decide` says whether one of them goes."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, NamedTuple

from notify._util.text import suggestion
from notify.errors import ConfigurationError, OptionError

if TYPE_CHECKING:
    from notify.notifications.preferences import PreferenceRules

REQUIRED, TENANT_LOCK, OPTED_OUT = "required", "tenant_lock", "opted_out"
TENANT_DEFAULT, CATEGORY_DEFAULT, NOT_IN_CATEGORY = "tenant_default", "category_default", "not_in_category"
REFUSALS = (NOT_IN_CATEGORY, TENANT_LOCK, OPTED_OUT, TENANT_DEFAULT, CATEGORY_DEFAULT)


@dataclass(frozen=True, slots=True)
class Category:
    """A category is a row of the preference page: `configure(categories={"news": Category("Product news")})`."""

    label: str = ""
    _: KW_ONLY
    default: bool = True
    """With False, it goes only to those who have opted in."""
    channels: Sequence[str] | None = None
    """It uses only these channels. None means all."""
    required: bool = False
    """With True, nobody can turn it off."""

    def __post_init__(self) -> None:
        if not hasattr(self.label, "format"):  # a lazy translation is no str
            raise ConfigurationError('A Category\'s label is text, as in Category("Product news").')
        if not (isinstance(self.default, bool) and isinstance(self.required, bool)):
            raise ConfigurationError("A Category's default and required are True or False.")
        if self.required and not self.default:
            raise ConfigurationError("A required Category is always on. Leave out default=False, or required=True.")
        if (names := self.channels) is not None:
            if not (isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names)):
                raise ConfigurationError('A Category\'s channels are a list such as ["mail"], or None for all.')
            object.__setattr__(self, "channels", tuple(names))

    def uses(self, channel: str) -> bool:
        return self.channels is None or channel in self.channels


UNLISTED = Category()
"""This stands for a category that the settings do not list, such as that of a job queued before they did."""


def check_listed(categories: Mapping[str, Category], name: str | None, user: str) -> None:
    if categories and name is not None and name not in categories:
        raise OptionError(
            f"{user} the unknown category {name!r}. {suggestion(name, categories)} "
            "Add a new one to configure(categories={...})."
        )


class Decision(NamedTuple):
    allowed: bool
    reason: str | None = None
    """The reason names the layer that decided. A delivery that goes by choice or by default needs none."""

    @property
    def is_locked(self) -> bool:
        """Whether the recipient has no say."""
        return self.reason in (REQUIRED, TENANT_LOCK, NOT_IN_CATEGORY)


ALLOWED = Decision(True)


def decide(
    name: str, category: Category, channel: str, own: "PreferenceRules", tenant: "PreferenceRules", by_address: bool
) -> Decision:
    """The first layer that applies decides. `by_address` says that an opt-out of the recipient's address holds.

    An `enable` that does not name the category opts nobody in: it only lifts what was disabled in the same way.
    """
    if category.required:
        return Decision(True, REQUIRED)
    if not category.uses(channel):
        return Decision(False, NOT_IN_CATEGORY)
    lock = tenant.locked and tenant.locked.rule_for(name, channel)
    if lock and (not lock.allowed or lock.category or category.default):
        return Decision(lock.allowed, TENANT_LOCK)
    choice = own.rule_for(name, channel)
    if by_address or (choice and not choice.allowed):
        return Decision(False, OPTED_OUT)
    if choice and choice.category:
        return ALLOWED
    default = tenant.rule_for(name, channel, without=choice.scope if choice and choice.channel else None)
    if default and (not default.allowed or default.category):
        return Decision(default.allowed, TENANT_DEFAULT)
    return ALLOWED if category.default else Decision(False, CATEGORY_DEFAULT)

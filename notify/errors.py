"""Every error that the library raises, and the signals with which a job or channel says how an attempt ended."""

from datetime import timedelta


class NotifyError(Exception):
    """Every error of the library is a `NotifyError`."""


class ConfigurationError(NotifyError):
    """A setting is missing or wrong."""


class UsageError(NotifyError):
    """The calling code made a mistake; the message names the fix."""


class OptionError(UsageError):
    """An option is unknown, misplaced or has a bad value."""


class PayloadError(UsageError):
    """A value cannot be stored in a job, or read back from one."""


class TransactionError(UsageError):
    """A send cannot tell which transaction to follow, or cannot follow it."""


class RenderError(NotifyError):
    """A message or template cannot be rendered."""


class StoreError(NotifyError):
    """The database refused or could not be reached."""


class SchemaError(StoreError):
    """The tables are missing, or belong to another version."""


class BrokerError(StoreError):
    """A queue's broker refused or could not be reached."""


class NotFound(NotifyError):
    """Nothing is stored under that id."""


class UnknownClass(NotifyError):
    """A payload names a class that this process does not have. It is retried, since deploys roll."""


class MissingModel(NotifyError):
    """A model in a payload has been deleted."""


class HiddenModel(MissingModel):
    """A worker cannot see a model in a payload, and cannot tell that it has been deleted."""


class AttemptTimeout(NotifyError):
    """An attempt ran past its `timeout`."""


class WorkerCrashed(NotifyError):
    """The job kept taking its process down."""


class StepFailed(NotifyError):
    """A job of a chain or batch has failed. A `catch` callback finds this in `current_job().error`."""


class PartialSend(NotifyError):
    """`send_to_many` queued `queued` jobs, but stopped part-way or left out the recipients in `errors`."""

    def __init__(self, message: str, queued: int = 0, errors: dict[str, Exception] | None = None) -> None:
        super().__init__(message)
        self.queued = queued
        self.errors = errors or {}


class DeliveryError(NotifyError):
    """`notify_now` could not deliver on the channels in `errors`."""

    def __init__(self, message: str, errors: dict[str, Exception] | None = None) -> None:
        super().__init__(message)
        self.errors = errors or {}


class _Later(NotifyError):
    def __init__(self, reason: str = "", *, after: float | timedelta | None = None) -> None:
        if not isinstance(reason, str | Exception):
            raise UsageError(f"Give the wait by name: {type(self).__name__}(after={reason!r}).")
        super().__init__(reason)
        self.after = after.total_seconds() if isinstance(after, timedelta) else after
        if self.after is not None and not (isinstance(self.after, int | float) and 0 <= self.after < float("inf")):
            raise UsageError(f"after={after!r} must be a number of seconds or a timedelta, and not negative.")


class Retry(_Later):
    """A retry is a temporary failure. The job uses a try, and runs again `after` seconds or by the job's backoff."""


class ProviderDown(Retry):
    """A temporary failure that every delivery of the channel would meet now: no connection, or a refused login."""


class Release(_Later):
    """A release makes the job run again `after` seconds, and uses no try."""


class Throttled(Release):
    """The provider asks for fewer messages or connections. It gets fewer for a while, and no try is used."""


class Fail(NotifyError):
    """A permanent failure: the job goes to the failed list at once."""


class InvalidRoute(Fail):
    """The address, number or channel cannot be sent to."""


class NotConfigured(Fail):
    """The channel lacks a setting. The job can be retried from the failed list once it is set."""


class UnknownOutcome(NotifyError):
    """The provider may have accepted the message, but its reply was lost. Repeated once, then failed."""

"""Runs every check. None of them sends or stores anything."""

from collections import Counter

from notify.errors import BrokerError, NotifyError
from notify.monitoring import provider_checks, queue_checks, setting_checks, store_checks
from notify.monitoring.findings import Examined, Finding


def examine(app: Examined) -> list[Finding]:
    findings = [*setting_checks.names(app), *setting_checks.sandbox(app), *setting_checks.unsubscribing(app)]
    waiting: Counter[str] = Counter()
    try:
        finding, is_ready = store_checks.schema(app)
        findings.append(finding)
        if is_ready:
            findings += [*store_checks.durability(app), *queue_checks.queues(app), queue_checks.failed(app)]
            waiting = queue_checks.jobs_by_channel(app)
    except BrokerError:
        pass  # the brokers have a check of their own
    except NotifyError as error:
        findings.append(Finding("database", "fail", str(error)))
    findings += queue_checks.brokers(app)
    return [*findings, *provider_checks.providers(app, waiting), *store_checks.limits(app)]

"""The dashboard's page on one recipient."""

from typing import TYPE_CHECKING

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from notify.monitoring import listings, recipients, search
from notify.monitoring.spellings import addresses_in
from notify.notifications.addresses import addressee
from notify.tenancy import prefix_in, tenant_in
from notify.web.dashboard_app.deliveries import extras_of
from notify.web.dashboard_app.templating import page

if TYPE_CHECKING:
    from notify.app import App


def recipient(app: "App", request: Request) -> Response:
    asked, tenancy = {name: value.strip() for name, value in request.query_params.items()}, app.tenants.tenancy
    if not (key := asked.get("key")):
        raise HTTPException(400, "Name the recipient by its key, as in ?key=users:42.")
    tenant = asked.get("tenant") or None if tenancy else None
    is_shared = bool(tenancy and tenancy.shared_users)
    if tenancy and not is_shared:
        key = app.tenants.key_in(tenant, key)
        tenant = tenant_in(key)
    # The key of a `Recipient` is a digest, so the link gives the address that was searched for.
    known = [] if recipients.is_stored(key) else addresses_in(asked.get("address", ""), app.channels)
    if known:
        jobs = listings.queued_for(app.queue, {key}, (), None, tenant, "").jobs
        own = {key.removeprefix(prefix_in(key)), *(each for job in jobs for each in job.addressees)}
        known = [each for each in known if addressee(*each) in own]
    summary = recipients.summary_of(app, key, tenant, known)
    with app.store.read() as connection:
        subject = search.subject_with(connection, key, summary.addresses, is_shared=is_shared)
        found = search.search(connection, subject, "", {"tenant": tenant or ""}, asked.get("before", ""))
        extras = extras_of(connection, found.records)
    before = asked.get("jobs_before", "")
    queued = listings.queued_for(app.queue, subject.possible_keys, subject.addressees, None, tenant, before)
    suppressed = summary.suppressed
    if recipients.is_stored(key) and not (is_shared or tenant):  # a tenant's recipient of this key is someone else
        queued.jobs = [job for job in queued.jobs if job.recipient == key or job.tenant is None]
        suppressed = [each for each in suppressed if not each.entry.tenant]
    return page(
        request,
        "recipient",
        key=key,
        is_stored=recipients.is_stored(key),
        tenant=tenant,
        is_shared=is_shared,
        here={"key": key, "tenant": asked.get("tenant"), "address": asked.get("address")},
        summary=summary,
        suppressed=suppressed,
        categories=app.categories,
        queued=queued,
        records=found.records,
        extras=extras,
        older=found.older,
        keep_days=app.settings.keep_days,
    )

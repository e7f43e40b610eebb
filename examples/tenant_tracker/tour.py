"""A short day in both tenants, for a worker to deliver. `python tour.py setup` makes the tables first."""

import json
import sys
import time

from tracker import (
    Assigned,
    BuildFailed,
    Issue,
    Offer,
    User,
    acknowledge,
    add,
    announce,
    app,
    close_org,
    comment,
    create_orgs,
    escalate,
    send_newsletter,
    sessions,
    use_org,
)


def wait_for_worker() -> None:
    while any(queue.waiting or queue.running for queue in app.queues.status()):
        time.sleep(0.1)


def spend_a_day(org: str) -> dict[str, object]:
    with use_org(org), sessions() as session:
        ada = add(session, User(email=f"ada@{org}.example", timezone="Europe/London"))
        grace = add(session, User(email=f"grace@{org}.example", timezone="America/New_York"))
        issue = add(session, Issue(title="The login is down"))
        session.commit()
        ada.notification_preferences.enable("offers")

        comment(issue, ada, "Since nine.")
        comment(issue, grace, "I am on it.")
        for user in (ada, grace):
            user.notify(Offer())
        for _ in range(5):
            ada.notify(BuildFailed())
        send_newsletter(session)
        grace.notify(Assigned([issue]))
        escalate(issue, [grace, ada])
        announce(session, issue)
        session.commit()
        wait_for_worker()

        acknowledge(session, issue)
        session.commit()
        for row in app.deliveries(tenant=org):
            print(f"{org:7} {row.notification:14} {row.channel:9} {row.state:9} {row.reason or row.route or ''}")
        return app.export(ada)


if __name__ == "__main__":
    create_orgs()
    if sys.argv[1:] != ["setup"]:
        exports = {org: spend_a_day(org) for org in ("acme", "globex")}
        print(json.dumps(exports["acme"]["topics"], indent=2))
        close_org("globex")
        print(f"Globex has closed, and has {len(app.deliveries(tenant='globex'))} rows in the log.")

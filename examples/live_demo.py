"""The dashboard, a worker and a trickle of sandbox traffic with a few failures: `make demo-web`. Ctrl-C ends it."""

import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from notify import (
    Fail,
    Job,
    Link,
    MailMessage,
    Mrkdwn,
    Notifiable,
    Notification,
    Pool,
    SlackMessage,
    Via,
    batch,
    configure,
    schedule,
    send_to_many,
)

if __name__ == "__main__":  # the worker and the dashboard inherit it
    folder = tempfile.TemporaryDirectory(prefix="notify-demo-")
    os.environ["DEMO_FOLDER"] = folder.name

app = configure(
    database=f"sqlite:///{os.environ['DEMO_FOLDER']}/demo.db",
    queue_url="database",
    sandbox=True,
    sandbox_folder=f"{os.environ['DEMO_FOLDER']}/sandbox",
    app_name="Acme Shop",
    mail_from="Acme Shop <shop@example.com>",
    sms_from="Acme",
    pools={"main": Pool(queues=["high", "default", "low"], max_processes=3)},
)


@dataclass
class Customer(Notifiable):
    id: int
    name: str
    email: str
    phone: str | None


@dataclass
class InvoicePaid(Notification):
    number: int

    def via(self, customer: Customer) -> list[str | Via]:
        return ["mail", "database", Via("slack", route=f"#billing-{self.number % 5}")]

    def to_mail(self, customer: Customer) -> MailMessage:
        mail = (
            MailMessage()
            .success()
            .greeting(f"Hello {customer.name},")
            .line(f"Invoice {self.number} is paid. Thank you.")
        )
        mail.table([("Teapot", "$39.00"), ("Shipping", "$4.90")], ("Item", "Price"))
        return mail.action("View invoice", f"https://example.com/invoices/{self.number}")

    def to_database(self, customer: Customer) -> dict[str, str]:
        return {"title": f"Invoice {self.number} is paid"}

    def to_slack(self, customer: Customer) -> SlackMessage:
        invoice = Link(f"https://example.com/invoices/{self.number}", f"invoice {self.number}")
        message = (
            SlackMessage()
            .header("Payment received")
            .section(Mrkdwn("*{}* has paid {}.").format(customer.name, invoice))
        )
        return message.fields({"Total": "$43.90", "Method": "Card"}).button("Open", invoice.url)


@dataclass
class LoginCode(Notification, queue="high", expires=300):
    code: int

    def via(self, customer: Customer) -> list[Via]:
        return [Via("sms", fallback="mail")]

    def to_sms(self, customer: Customer) -> str:
        return f"Your Acme code is {self.code}. It is good for five minutes."

    def to_mail(self, customer: Customer) -> MailMessage:
        return MailMessage().line(self.to_sms(customer))


class Newsletter(Notification, queue="low", category="news", tags=["spring"]):
    def via(self, customer: Customer) -> list[str]:
        return ["mail"]

    def to_mail(self, customer: Customer) -> MailMessage:
        return MailMessage().line("The spring teas are in.")


@dataclass
class BuildReport(Job, queue="low", tries=2, backoff=20):
    account: int

    def handle(self) -> None:
        time.sleep(random.uniform(0.05, 0.4))
        if self.account % 25 == 3:
            raise Fail(f"Account {self.account} has no billing address.")
        if self.account % 25 == 7:
            raise TimeoutError("The warehouse did not answer.")


schedule.job(BuildReport(1)).name("Usage report").every_seconds(30)
schedule.notify(lambda: CUSTOMERS, Newsletter()).weekly_on("mon", "09:00")

NAMES = ("Ada", "Grace", "Edsger", "Barbara", "Donald", "Radia", "Alan", "Margaret")
CUSTOMERS = [
    Customer(n, name, f"{name.lower()}@example.com", f"+1415555010{n}" if n % 3 else None)
    for n, name in enumerate(NAMES)
]
MISTYPED = Customer(8, "Ken", "ken@example", None)


def trickle() -> None:
    CUSTOMERS[1].notification_preferences.disable("news")
    for step in count():
        (MISTYPED if step % 70 == 4 else random.choice(CUSTOMERS)).notify(InvoicePaid(1000 + step))
        if step % 3 == 0:
            random.choice(CUSTOMERS).notify(LoginCode(random.randrange(100_000, 1_000_000)))
        if step % 300 == 0:
            send_to_many(CUSTOMERS, Newsletter())
            batch([BuildReport(step + n) for n in range(30)], name="Monthly reports", allow_failures=True).dispatch()
        time.sleep(random.uniform(0.5, 2.5))


if __name__ == "__main__":
    app.migrate()
    notify = [sys.executable, "-m", "notify", "--app", __file__]
    commands = [
        subprocess.Popen([*notify, *words])
        for words in (["work", "--schedule", "--quiet"], ["dashboard", "--port", "0"])
    ]
    try:
        with suppress(KeyboardInterrupt):
            trickle()
    finally:
        for command in commands:
            command.terminate()
            command.wait()
        app.close()
        folder.cleanup()

from dataclasses import dataclass

from django.conf import settings
from django.utils.translation import gettext as _

from library.models import Loan
from notify import MailMessage, Notification


@dataclass
class BookLent(Notification, category="loans"):
    loan: Loan

    @property
    def url(self):
        return f"{settings.SITE_URL}/#loan-{self.loan.id}"

    def via(self, reader):
        return ["mail", "database"]

    def to_mail(self, reader):
        facts = {"title": self.loan.title, "count": reader.loan_set.count()}
        mail = MailMessage().line(_("%(title)s is yours for a month. Books on loan: %(count)d.") % facts)
        return mail.action(_("See your loans"), self.url)

    def to_database(self, reader):
        return {"title": self.loan.title, "url": self.url}

from dataclasses import dataclass

from django.utils.translation import gettext as _

from library.models import Loan
from notify import MailMessage, Notification


@dataclass
class BookLent(Notification):
    loan: Loan

    def via(self, reader):
        return ["mail", "database"]

    def to_mail(self, reader):
        facts = {"title": self.loan.title, "count": reader.loan_set.count()}
        return MailMessage().line(_("%(title)s is yours for a month. Books on loan: %(count)d.") % facts)

    def to_database(self, reader):
        return {"title": self.loan.title}

from django.contrib.auth.models import User
from django.test import TestCase

from library.notifications import BookLent
from notify import Notification


class Borrowing(TestCase):
    def setUp(self):
        self.ada = User.objects.create(username="ada", email="ada@example.com")
        self.client.force_login(self.ada)
        self.fake = self.enterContext(Notification.fake())

    def test_a_loan_is_confirmed(self):
        self.client.post("/loans", {"title": "Emma"})
        [sent] = self.fake.sent(BookLent, to=self.ada)
        self.assertIn("Emma is yours for a month.", sent.mail.text)

    def test_a_refused_loan_is_not(self):
        answers = [self.client.post("/loans", {"title": title}).status_code for title in "ABCD"]
        self.assertEqual(answers, [302, 302, 302, 403])
        self.assertEqual([sent.notification.loan.title for sent in self.fake.sent(BookLent)], ["A", "B", "C"])

"""Run by Django's own test runner."""

from contextlib import suppress

from django.db import transaction
from django.test import TestCase, TransactionTestCase

from notify import Notification
from notify.context import current_app
from store.models import Client
from store.notifications import Told


class Faked(TestCase):
    def test_the_users_own_outermost_block_stands_for_the_transaction(self):
        ada, fake = Client.objects.create(), self.enterContext(Notification.fake())
        ada.notify(Told("plain"))
        with transaction.atomic():
            with transaction.atomic():
                ada.notify(Told("inner"))
            self.assertEqual(len(fake.sent()), 1)
            with suppress(ZeroDivisionError), transaction.atomic():
                ada.notify(Told("undone"))
                raise ZeroDivisionError
        self.assertEqual([sent.notification.what for sent in fake.sent()], ["plain", "inner"])
        fake.assert_count(2)


class Real(TransactionTestCase):
    def test_each_test_has_a_store_of_its_own(self):
        ada = Client.objects.create(pk=1)
        with transaction.atomic():
            ada.notify(Told())
        self.assertEqual((current_app().drain(), ada.inbox.unread_count()), (1, 1))
        self.assertIn("notify-test-", str(current_app().store.url))

    test_and_so_has_the_next = test_each_test_has_a_store_of_its_own

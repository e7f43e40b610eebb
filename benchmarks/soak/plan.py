"""The plan says who is sent what. It follows from the seed, and is all that the ledger knows of the sender."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from random import Random

TENANTS = ("acme", "globex", "initech", "umbrella", "hooli", "stark", "wayne", "wonka")
OWN_POSTMARK, OWN_SMTP = TENANTS[:2]
"""These tenants have a provider of their own. The others share the app's account, which has one of each."""
APP = "app"
SHARES = {"alert": 4, "receipt": 1, "comment": 15, "announcement": 20, "news": 60}
"""This is each kind's percentage of the notifications."""
WITH_INBOX = ("receipt", "comment", "announcement")
_COMMENTS_IN_A_ROW = 4


@dataclass(frozen=True)
class Send:
    number: int
    kind: str
    tenant: str
    users: Collection[int]
    rolls_back: bool = False


def account_of(tenant):
    return tenant if tenant in (OWN_POSTMARK, OWN_SMTP) else APP


class Plan:
    def __init__(self, notifications, seed):
        self._random = Random(seed)
        self._wanted = notifications
        self.users = range(min(max(notifications // 50, 20), 4000))
        """Every tenant has users with these ids, so that a lookup in the wrong tenant finds somebody."""
        self.subscribers = {
            tenant: frozenset(self._random.sample(self.users, len(self.users) * 3 // 5)) for tenant in TENANTS
        }
        self.sends = []
        self.counts = Counter()
        """These are the notifications so far, by kind. One that is rolled back does not count."""

    @property
    def is_complete(self):
        return self.counts.total() >= self._wanted

    def extend(self):
        """Add the next sends, and return them. Once the plan is complete, they are small."""
        start, random = len(self.sends), self._random
        kind = min(SHARES, key=lambda kind: self.counts[kind] / SHARES[kind])
        # Only Postmark posts events, and a fault may soon need one to repeat.
        tenant = random.choice(TENANTS) if self.sends else OWN_POSTMARK
        room = 20 if self.is_complete else self._wanted - self.counts.total()
        if kind == "news" and len(self.subscribers[tenant]) <= room:
            self._add(kind, tenant, self.subscribers[tenant])
        elif kind == "receipt":
            self._add(kind, tenant, self._some(min(room, 10)), rolls_back=random.random() < 0.2)
        elif kind == "comment" and room >= _COMMENTS_IN_A_ROW:
            users = self._some(min(room // _COMMENTS_IN_A_ROW, len(self.users) // 8))
            for _ in range(_COMMENTS_IN_A_ROW):
                self._add(kind, tenant, users)
        else:
            self._add("alert" if kind == "alert" else "announcement", tenant, self._some(room))
        return self.sends[start:]

    def _some(self, most):
        count = min(self._random.randint(len(self.users) // 10, len(self.users) // 4), most)
        first = self._random.randint(0, len(self.users) - count)
        return range(first, first + count)

    def _add(self, kind, tenant, users, rolls_back=False):
        self.sends.append(Send(len(self.sends), kind, tenant, users, rolls_back))
        self.counts[kind] += 0 if rolls_back else len(users)

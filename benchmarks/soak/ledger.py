"""The ledger holds what arrived against the plan. It uses none of notify's code, and reads none of its logs."""

import re
from collections import Counter, defaultdict
from statistics import median

import msgspec

from benchmarks.chaos.findings import MOST_GROWTH, Findings
from benchmarks.soak.plan import WITH_INBOX, account_of

SLOTS = 16
"""A process has this many for mail in each account, which is the documented bound on what a crash repeats."""
WARM_AFTER = 5000
"""A worker's caches have filled once it has sent this many mails."""
_REFERENCE = re.compile(r"ref-(\d+)-([a-z]+)-(\d+)")
_BRAND = re.compile(r"brand-([a-z]+)")
CHECKS = (
    "mails lost",
    "inbox items lost",
    "messages with anything of another tenant",
    "messages for another person",
    "messages that nobody sent, or that were rolled back",
    "inbox items doubled",
    "notifications in mails with different Message-IDs",
    "repeats that no fault explains",
    "repeats beyond a crash's bound",
)
LOST_MAIL, LOST_ITEM, WRONG_TENANT, WRONG_PERSON, UNSENT, DOUBLED, NEW_ID, UNEXPLAINED, BEYOND_BOUND = CHECKS


class Mail(msgspec.Struct, gc=False):
    """A mail is one copy that a provider accepted."""

    account: str
    provider: str
    sender: str
    to: str
    message_id: str
    pid: int
    references: tuple[tuple[int, str, int], ...]
    brands: tuple[str, ...]
    at: float
    lost_reply: bool = False
    bounced: bool = False


def references_in(text):
    """Each is the number of a send, and the tenant and id of a user."""
    return tuple((int(number), tenant, int(id)) for number, tenant, id in dict.fromkeys(_REFERENCE.findall(text)))


def brands_in(text):
    return tuple(set(_BRAND.findall(text)))


class Ledger:
    def __init__(self, sends):
        self._sends = sends
        self._mails = defaultdict(dict)
        """These are the first copies, by send and user."""
        self._repeated = {}
        """These are all copies of each mail that came again, by Message-ID."""
        self._items = defaultdict(set)
        self._crashes = defaultdict(list)
        self.arrived = self.digests = 0
        self.by_pid, self.by_provider = Counter(), Counter()
        self.problems = defaultdict(list)

    def note_mail(self, mail):
        self.by_pid[mail.pid] += 1
        self.by_provider[mail.provider] += 1
        earlier, is_new = None, False
        for send, user in self._addressed(mail.references, mail):
            tenant = send.tenant
            own = (f"{tenant}.example", f"shop@{tenant}.example", (tenant,), account_of(tenant))
            if (mail.to.partition("@")[2], mail.sender, mail.brands, mail.account) != own:
                self.problems[WRONG_TENANT].append(mail)
            elif mail.to != f"user{user}@{tenant}.example":
                self.problems[WRONG_PERSON].append(mail)
            elif (first := self._mails[send.number].setdefault(user, mail)) is mail:
                self.arrived, is_new = self.arrived + 1, True
            elif first.message_id == mail.message_id:
                earlier = first
            else:
                self.problems[NEW_ID].append((first, mail))
        if earlier:
            self._repeated.setdefault(mail.message_id, [earlier]).append(mail)
        self.digests += is_new and len(mail.references) > 1

    def note_item(self, recipient, tenant, text):
        item = (recipient, tenant, text)
        for send, user in self._addressed(references_in(text), item):
            if tenant != send.tenant or not recipient.startswith(f"tenant:{tenant}/"):
                self.problems[WRONG_TENANT].append(item)
            elif not recipient.endswith(f"users:{user}"):
                self.problems[WRONG_PERSON].append(item)
            elif user in self._items[send.number]:
                self.problems[DOUBLED].append(item)
            else:
                self._items[send.number].add(user)

    def note_crash(self, pid, began, ended):
        """A process was killed, or was frozen for that time."""
        self._crashes[pid].append((began, ended))

    def _addressed(self, references, message):
        """Yield the send and the user of each reference that the plan has."""
        if not references:
            self.problems[UNSENT].append(message)
        for number, tenant, user in references:
            if number >= len(self._sends) or (send := self._sends[number]).rolls_back:
                self.problems[UNSENT].append(message)
            elif tenant != send.tenant:
                self.problems[WRONG_TENANT].append(message)
            elif user not in send.users:
                self.problems[WRONG_PERSON].append(message)
            else:
                yield send, user

    def has_lost_a_reply(self, mail):
        """Tell whether the reply to an earlier copy of this mail was dropped."""
        firsts = (self._mails[number].get(user) for number, _, user in mail.references)
        return any(copy.lost_reply for first in firsts if first for copy in self._copies(first))

    def _copies(self, first):
        return self._repeated.get(first.message_id, [first])

    def close(self):
        """Return the findings, once all mails and inbox items are noted."""
        found, fallbacks = Findings(), 0
        for send in self._sends:
            if not send.rolls_back:
                self._find_losses(send)
                fallbacks += len(self._items[send.number]) if send.kind == "alert" else 0
        after_lost_replies, after_crashes = self._explain_repeats()
        found.note("mails accepted", ", ".join(f"{n:,} by {name}" for name, n in sorted(self.by_provider.items())))
        found.note("digests of several notifications", self.digests)
        found.note("inbox items", sum(map(len, self._items.values())))
        found.note("of those, fallbacks after a bounce", fallbacks)
        found.note("mails repeated after a dropped reply", after_lost_replies)
        found.note("mails repeated after a kill or a freeze", after_crashes)
        for check in CHECKS:
            found.exactly(check, len(self.problems[check]), 0)
        return found

    def _find_losses(self, send):
        mails, items = self._mails[send.number], self._items[send.number]
        for user in send.users:
            least = most = send.kind in WITH_INBOX
            if user not in mails:
                self.problems[LOST_MAIL].append((send.number, send.kind, send.tenant, user))
            elif send.kind == "alert":  # notify hears the id of one copy only, and cannot place the others' bounces
                bounces = [copy.bounced for copy in self._copies(mails[user])]
                least, most = all(bounces), any(bounces)
            if not least <= (user in items) <= most:
                self.problems[LOST_ITEM if least else UNSENT].append((send.number, send.kind, send.tenant, user))

    def _explain_repeats(self):
        """All copies of a mail but one need a cause: a dropped reply, or a crash of the process that sent them."""
        after_lost_replies, charged = 0, defaultdict(list)
        for copies in self._repeated.values():
            for copy in sorted(copies, key=self._seconds_from_a_fault)[:-1]:
                if copy.lost_reply:
                    after_lost_replies += 1
                elif copy.pid in self._crashes:
                    charged[copy.pid, copy.account].append(copies)
                else:
                    self.problems[UNEXPLAINED].append(copies)
        for (pid, _), repeats in charged.items():
            self.problems[BEYOND_BOUND] += repeats[SLOTS * len(self._crashes[pid]) :]
        return after_lost_replies, sum(map(len, charged.values()))

    def _seconds_from_a_fault(self, copy):
        distances = (max(began - copy.at, copy.at - ended, 0) for began, ended in self._crashes.get(copy.pid, ()))
        return -1 if copy.lost_reply else min(distances, default=float("inf"))


def judge_memory(found, name, samples, *, required):
    """Each sample has the mails that one worker had sent by then, and the megabytes of the process."""
    total = samples[-1][0] if samples else 0
    if total < 2 * WARM_AFTER:
        if required:
            found.at_least(f"mails over which the {name}'s memory was measured", total, 2 * WARM_AFTER)
        else:
            found.note(f"growth of the {name}'s memory", "not judged in so short a run")
        return
    warm = [sample for sample in samples if sample[0] >= max(WARM_AFTER, total // 10)]
    tenth = max(len(warm) // 10, 1)
    early, late = (median(megabytes for _, megabytes in part) for part in (warm[:tenth], warm[-tenth:]))
    found.note(f"MB of the {name} after {warm[0][0]:,} and {total:,} mails", f"{early:.1f}, {late:.1f}")
    found.at_most(f"growth of the {name}'s memory in %", round(100 * (late / early - 1), 1), MOST_GROWTH)

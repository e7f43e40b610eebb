from itertools import product

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notify.notifications.preferences import PreferenceRules, Rule
from notify.store import tables
from tests.support.forum import News, states

CELLS = list(product(("news", "tips", "unnamed"), ("mail", "sms", "unnamed")))
SCOPES = list(product((None, "news", "tips"), (None, "mail", "sms")))
EVERYTHING = (None, None)
calls = st.lists(st.tuples(st.sampled_from(SCOPES), st.booleans()), max_size=12)


def covers(scope, other):
    return all(own in (None, theirs) for own, theirs in zip(scope, other, strict=True))


def allowed(choices):
    return {cell for cell in CELLS if choices.allows(*cell)}


@pytest.mark.parametrize(
    ("steps", "table"),
    [
        ("-news/ +/mail", "--++"),
        ("-news/ +news/mail", "+-++"),
        ("-news/ +news/", "++++"),
        ("-news/mail +/mail", "-+++"),
        ("-news/mail +news/", "++++"),
        ("-/mail +news/", "-+-+"),
        ("-/mail +news/ +news/", "-+-+"),
        ("-/mail +news/mail", "++-+"),
        ("-/mail +/mail", "++++"),
        ("-/ +news/", "++--"),
        ("-/ +/mail", "+-+-"),
        ("-/ +tips/sms", "---+"),
        ("-news/ -/ +/mail", "--+-"),
        ("-/sms -/ +news/", "+---"),
        ("-news/mail -/mail +/mail", "-+++"),
        ("-news/ +news/mail -/mail +/mail", "+-++"),
        ("-news/ -/sms -tips/mail +/", "++++"),
    ],
)
def test_which_enable_lifts_which_opt_out(user, steps, table):
    """A step is -disable or +enable of category/channel. The table is news by mail and SMS, then tips."""
    chosen = user.notification_preferences
    for step in steps.split():
        (chosen.enable if step[0] == "+" else chosen.disable)(*(name or None for name in step[1:].split("/")))
    assert "".join("-+"[chosen.allows(*cell)] for cell in product(("news", "tips"), ("mail", "sms"))) == table


def test_a_bare_enable_leaves_no_rule(user):
    user.notification_preferences.disable("news")
    user.notification_preferences.enable()
    assert user.notification_preferences.choices().rules == []


@pytest.mark.databases
def test_stored_rules_in_which_a_channel_lifted_a_category_still_do(app, user):
    row = {"recipient": "users:1", "choices": '{"rules":[["news",null,false],[null,"mail",true]]}'}
    app.store.transact(lambda connection: connection.execute(tables.preferences.insert().values(row)))
    user.notification_preferences.disable("tips")
    user.notification_preferences.enable(channel="mail")
    user.notify(News("a", "mail", "push"))
    app.drain()
    assert states(app) == {"mail": ("sent", None), "push": ("skipped", "opted_out")}


def lifts(enable, opt_out):
    if EVERYTHING in (enable, opt_out):
        return True
    return enable[0] == opt_out[0] if opt_out[0] else enable[1] == opt_out[1]


@settings(max_examples=500)
@given(calls)
def test_the_rules_agree_with_a_set_of_opt_outs_for_each_cell(calls):
    choices, model = PreferenceRules(), {cell: set() for cell in CELLS}
    for scope, is_enable in calls:
        choices.add([Rule(*scope, is_enable)])
        in_force = set().union(*model.values())
        for cell in (cell for cell in CELLS if covers(scope, cell)):
            if is_enable:
                model[cell] = {opt_out for opt_out in model[cell] if not lifts(scope, opt_out)}
                continue
            model[cell].add(scope)
            if scope in (cell, EVERYTHING):  # these take back an exception
                model[cell] |= {opt_out for opt_out in in_force if covers(opt_out, cell)}
        assert allowed(choices) == {cell for cell in CELLS if not model[cell]}
        assert len({rule[:2] for rule in choices.rules}) == len(choices.rules)


@settings(max_examples=300)
@given(calls, calls)
def test_what_0_1_0_stored_means_the_same_and_changes_only_as_a_call_says(released, later):
    stored, expected = [], set(CELLS)
    for scope, is_enable in released:
        stored = [*(rule for rule in stored if not covers(scope, rule[:2])), (*scope, is_enable)]
        covered = {cell for cell in CELLS if covers(scope, cell)}
        expected = expected | covered if is_enable else expected - covered
    choices = msgspec.convert({"rules": stored}, PreferenceRules)
    assert allowed(choices) == expected
    for scope, is_enable in later:
        before, covered = allowed(choices), {cell for cell in CELLS if covers(scope, cell)}
        choices.add([Rule(*scope, is_enable)])
        if is_enable:
            assert before <= allowed(choices) <= before | covered
        else:
            assert allowed(choices) == before - covered

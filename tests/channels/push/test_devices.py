import asyncio
import json
from dataclasses import dataclass

import pytest
from sqlalchemy import text

from notify import InvalidRoute, Notifiable, Recipient, Tenancy, UsageError
from notify.notifications.devices import MOST_DEVICES
from tests.channels.push.alerts import ANDROID, IPHONE, TABLET, Account, Alert, Base, Member


@pytest.mark.databases
def test_a_device_has_one_owner_who_alone_can_remove_it(app, ada, web):
    grace, browser = Member(2), web.subscribe()
    added = [ada.devices.add(*each) for each in (("fcm", ANDROID), ("apns", IPHONE.upper()), ("web", browser))]
    assert ada.devices.all() == app.devices("Member:1").all() == added[::-1]
    assert grace.devices.add("apns", bytes.fromhex(IPHONE)) == added[1]
    assert asyncio.run(ada.devices.aadd("web", json.dumps(browser))) == added[2]
    assert [device.platform for device in ada.devices.all()] == ["web", "fcm"]
    assert [ada.devices.remove(each) for each in (IPHONE, None, "\0", browser, added[0].id)] == [0, 0, 0, 1, 1]
    assert (ada.devices.all(), grace.devices.clear(), grace.devices.all()) == ([], 1, [])


@pytest.mark.databases
def test_a_device_past_the_limit_is_refused_and_still_leaves_its_former_owner(ada):
    tokens = [f"{ANDROID}-{number}" for number in range(MOST_DEVICES)]
    for token in (*tokens, tokens[0]):
        ada.devices.add("fcm", token)
    Member(2).devices.add("fcm", TABLET)
    with pytest.raises(InvalidRoute, match=r"50 devices\. Remove one"):
        ada.devices.add("fcm", TABLET)
    assert ({device.token for device in ada.devices.all()}, Member(2).devices.all()) == ({*tokens}, [])
    ada.devices.remove(tokens[1])
    assert ada.devices.add("fcm", TABLET) == ada.devices.all()[0]


def test_what_cannot_be_a_device_is_refused_without_being_repeated(make_app, web):
    app, good = make_app(webhook_allow=[]), web.subscribe() | {"endpoint": "https://push.example.com/s3cret"}
    endpoints = ["http://push.example.com/s3cret", "https://127.0.0.1/s3cret", "https://localhost/s3cret", 7]
    endpoints += ["https://a@push.example.com/s3cret", "https://push.example.com:99999/", "https://example.com/\r\nx"]
    keys = [None, {}, {**good["keys"], "auth": "s3cret"}, {**good["keys"], "p256dh": "B" * 87}, {"p256dh": 1}]
    wrong = [("ios", IPHONE), ([], IPHONE), ("apns", "s3cret/../" * 8), ("fcm", None), ("fcm", "undefined")]
    wrong += [("fcm", "s3cret" * 1000), ("fcm", "ExponentPushToken[s3cret]"), ("web", "{"), ("web", good["endpoint"])]
    wrong += [("web", good | {"endpoint": each}) for each in endpoints] + [("web", good | {"keys": k}) for k in keys]
    for platform, token in wrong:
        with pytest.raises(InvalidRoute) as raised:
            Member(1).devices.add(platform, token)
        assert "s3cret" not in str(raised.value)
    device = Member(1).devices.add("web", good)
    [exported] = app.export(Member(1))["devices"]
    assert (exported["id"], exported["platform"], "s3cret" in f"{device}{exported}") == (device.id, "web", False)


def test_a_recipient_needs_an_identity(app):
    for call in (lambda: Recipient(mail="a@example.com").devices, lambda: Member(None).notify(Alert())):
        with pytest.raises(UsageError, match=r"not stored|who this Member is"):
            call()


def test_a_class_keeps_devices_of_its_own(app):
    class Owner:
        devices = ("laptop",)

    class Heir(Notifiable, Owner):
        id = 1

    @dataclass
    class Fleet(Notifiable):
        devices: list
        id: int

    app.devices(Heir()).add("fcm", ANDROID)
    assert (Heir().devices, Heir.devices, Fleet(["van"], 1).devices) == (("laptop",), ("laptop",), ["van"])
    assert len(app.devices(Heir()).all()) == 1


def test_tenants_do_not_share_a_recipients_devices(make_app, fcm):
    current = ["acme"]
    app = make_app(tenancy=Tenancy(current=lambda: current[0]))
    Member(1).devices.add("fcm", ANDROID)
    current[0] = "globex"
    Member(1).devices.add("fcm", TABLET)
    Member(1).notify(Alert(), tenant="acme")
    app.drain()
    assert [message["token"] for message in fcm.messages] == [ANDROID]


@pytest.mark.parametrize("is_raw", [False, True])
@pytest.mark.parametrize("snapshot", [False, True])
def test_the_next_owner_of_an_id_inherits_neither_devices_nor_pushes(app, engine, session, save, fcm, is_raw, snapshot):
    Base.metadata.create_all(engine)
    first = save(Account())
    first.devices.add("fcm", ANDROID)
    first.notify(Alert("for the first"), delay=60, snapshot=snapshot)
    session.execute(text("DELETE FROM push_accounts")) if is_raw else session.delete(first)
    session.commit()
    session.expunge_all()
    session.add(second := Account())
    session.flush()
    second.devices.add("fcm", TABLET)
    second.notify(Alert("for the second"))
    session.commit()
    app.drain(advance=3600)
    assert [(each["token"], each["notification"]["body"]) for each in fcm.messages] == [(TABLET, "for the second")]
    assert (second.id, len(second.devices.all())) == (1, 1)

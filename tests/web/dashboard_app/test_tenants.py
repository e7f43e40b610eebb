import re

from notify import Fail, Tenancy, Via
from tests.support.shop import Customer, Note


def test_lists_and_their_buttons_keep_to_the_chosen_tenant(make_app, push, operator):
    app = make_app(tenancy=Tenancy(shared_users=True))
    push.script += [Fail("no")] * 3
    acme, _, globex = (Customer().notify(Note(), tenant=tenant).id for tenant in ("acme", "acme", "globex"))
    app.drain()
    cause = app.failed.list()[0].cause
    for path in ("/deliveries?tenant=acme", f"/failed?tenant=acme&cause={cause}"):
        page = operator.get(path).text
        assert (acme in page, globex in page) == (True, False)
    for path in ("/failed?tenant=acme", f"/failed?tenant=acme&cause={cause}"):
        forms = [form for form in operator.get(path).text.split("<form") if 'name="as_of"' in form]
        fields = [dict(re.findall(r'name="(as_of|tenant)" value="([^"]*)"', form)) for form in forms]
        assert {each["tenant"] for each in fields} == {"acme"}
    operator.post("/failed/forget", data=fields[0], headers={"Sec-Fetch-Site": "same-origin"})
    assert [job.tenant for job in app.failed.list()] == ["globex"]


class Comment(Note):
    @classmethod
    def summarize(cls, items):
        return Note(f"{len(items)} comments")


def test_a_digest_is_listed_under_its_tenant_and_leads_to_its_items_when_it_fails(make_app, push, operator):
    app = make_app(tenancy=Tenancy(shared_users=True))
    push.script.append(Fail("no"))
    channels = [Via(name, digest=60) for name in ("mail", "push")]
    sent = [Customer().notify(Comment("hi", *channels), tenant="acme").id for _ in range(2)]
    app.drain(advance=120)
    [kept], [failure] = app.sandbox.messages(), app.failed.list()
    assert [kept.id in operator.get(f"/sandbox?tenant={name}").text for name in ("acme", "globex")] == [True, False]
    links = re.findall(r'/deliveries/(\w+)\.push"', operator.get(f"/failed/job/{failure.id}").text)
    assert sorted(links) == sorted(sent)

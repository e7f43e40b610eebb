import re

from notify import Fail, Tenancy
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

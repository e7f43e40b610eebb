import pytest

from notify.web.dashboard_app.mrkdwn import mrkdwn


@pytest.mark.parametrize(
    ("source", "drawn"),
    [
        ("2*3*4 snake_case_name * a * **", "2*3*4 snake_case_name * a * **"),
        ("_a_b_ (*c*), *d\ne*", "<i>a_b</i> (<b>c</b>), *d\ne*"),
        ("*a `b*` <https://x/*|c>*", '<b>a <code>b*</code> <span class="reference" title="https://x/*">c</span></b>'),
        ("`:fire:` 10:30:15 :flag-de:", "<code>:fire:</code> 10:30:15 🇩🇪"),
        ("<!subteam^S1|@ops> <!date^1^{date}|1 Jan>", '<span class="mention">@ops</span> 1 Jan'),
        ("&gt; a\n&gt; b\nc &gt; d", "<blockquote>a\nb\n</blockquote>c &gt; d"),
        ("```\n&gt; *a*\n```", "<pre>&gt; *a*</pre>"),
        (
            '<https://x/"a|&lt;b&gt;> &amp;lt;',
            '<span class="reference" title="https://x/&#34;a">&lt;b&gt;</span> &amp;lt;',
        ),
    ],
)
def test_marks_act_only_where_slack_heeds_them(source, drawn):
    assert mrkdwn({"type": "mrkdwn", "text": source}) == drawn


def test_plain_text_has_emoji_but_no_marks():
    assert mrkdwn({"type": "plain_text", "text": "*a* :x:"}) == "*a* ❌"

"""Each client sends alone, with no queue and no database: python -m benchmarks.speed.apps.http_clients_app NAME N."""

import asyncio
import sys
import threading

import aiohttp

from benchmarks.speed import messages

_AT_ONCE = 8  # as many as a channel has slots


async def _for_each(ids, send):
    async def work():
        for id in ids:
            await send(id)

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))


async def bare_posts(ids):
    async def send(id):
        async with session.post(messages.webhook_url(id), json=messages.invoice(id)) as response:
            await response.read()

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await _for_each(ids, send)


async def slack_sdk(ids):
    from slack_sdk.web.async_client import AsyncWebClient

    async def send(id):
        text, label = messages.sentence(id), {"type": "plain_text", "text": "View invoice"}
        blocks = [
            {"type": "section", "text": {"type": "plain_text", "text": text}},
            {"type": "actions", "elements": [{"type": "button", "text": label, "url": messages.invoice(id)["url"]}]},
        ]
        await client.chat_postMessage(channel=messages.slack_channel(id), text=text, blocks=blocks)

    async with aiohttp.ClientSession() as session:
        client = AsyncWebClient(messages.SLACK_TOKEN, messages.SLACK_API, session=session)
        await _for_each(ids, send)


async def vonage_sdk(ids):
    """The SDK blocks, and costs the least on one thread."""
    from vonage import Auth, HttpClientOptions, Vonage
    from vonage_sms import SmsMessage

    client = Vonage(Auth(messages.VONAGE_KEY, messages.VONAGE_SECRET), HttpClientOptions(rest_host=messages.HOST))
    for id in ids:
        to = messages.phone_number(id).removeprefix("+")
        client.sms.send(SmsMessage(to=to, from_="Shop", text=messages.sentence(id)))


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](iter(range(int(sys.argv[2])))))
    threading.Event().wait()  # like the workers, it stays until it is stopped

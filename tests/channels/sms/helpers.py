from functools import partial

from notify._util.threads import LoopThread
from notify.channels.base import Delivery
from notify.channels.providers import Registry
from notify.channels.sms.channel import SmsChannel
from notify.channels.sms.vonage.provider import VonageProvider

NUMBER = "+14155550100"
_loop = LoopThread("sms-tests")


def run(coroutine):
    """One loop serves every call, as the app's does, so that connections are kept."""
    return _loop.submit(coroutine).result()


def new_delivery(**values):
    return Delivery("d1", "n1", "InvoicePaid", "sms", **values)


def channel_for(server=None, region=None, **settings):
    known = {name: server and getattr(server, name) for name in ("key", "secret", "host")}
    known |= {"sender": server and "Shop", **settings}
    providers = Registry("sms", {"vonage": partial(VonageProvider, **known)}).failover("sms_url", ["vonage://"])
    return SmsChannel(providers=providers, sender=known["sender"], region=region)


def compose(message="Hello", route=NUMBER, **settings):
    return channel_for(**settings).compose(route, message, new_delivery())


def send(channel, message="Hello", delivery=None):
    delivery = delivery or new_delivery()
    return run(channel.send(NUMBER, channel.compose(NUMBER, message, delivery), delivery))

"""Dramatiq on Redis. It keeps no results unless asked."""

import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.speed.arrivals import Arrivals
from benchmarks.speed.mail import sending

arrivals = Arrivals.of_this_trial()
dramatiq.set_broker(RedisBroker(url=os.environ["BENCH_REDIS"]))


@dramatiq.actor
def send_mail(id, mix):
    sending.send(id, mix)


def queue_mail(count, mix):
    for id in range(count):
        send_mail.send(id, mix)


@dramatiq.actor
def noop(number):
    arrivals.note(number)


def queue_noops(count, style):
    for number in range(count):
        noop.send(number)

"""`python bearer_sites.py FRAMEWORK` serves a portal whose bearer token is a recipient's key, and prints its URL."""

import os
import sys

from a2wsgi import WSGIMiddleware

from tests.support.web import serving

ORIGINS = ["https://app.example", "capacitor://localhost"]


def authenticator(refuse):
    def authenticate(request):
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme != "Bearer":
            refuse()
        return None if token == "expired" else token

    return authenticate


def fastapi():
    from fastapi import FastAPI, HTTPException

    from notify.web import portal

    def refuse():
        raise HTTPException(403)

    site = FastAPI()
    site.mount("/notify", portal(authenticate=authenticator(refuse), origins=ORIGINS))
    return site


def flask():
    from flask import Flask, abort

    from notify.integrations.flask import Notify
    from notify.integrations.flask.blueprints import portal

    site = Flask("bearer")
    Notify(site)
    blueprint = portal(authenticate=authenticator(lambda: abort(403)), origins=ORIGINS)
    site.register_blueprint(blueprint, url_prefix="/notify")
    return WSGIMiddleware(site)


def django():
    from django.conf import settings
    from django.core.exceptions import PermissionDenied
    from django.core.wsgi import get_wsgi_application
    from django.urls import path

    def refuse():
        raise PermissionDenied

    database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ["NOTIFY_DATABASE"].removeprefix("sqlite:///"),
    }
    settings.configure(
        ALLOWED_HOSTS=["127.0.0.1"],
        DATABASES={"default": database},
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "notify.integrations.django"],
        MIDDLEWARE=["django.middleware.csrf.CsrfViewMiddleware"],
        ROOT_URLCONF=__name__,
        SECRET_KEY="a key for these tests alone",
    )
    site = get_wsgi_application()
    from notify.integrations.django.urls import portal

    urlpatterns.append(path("notify/", portal(authenticate=authenticator(refuse), origins=ORIGINS)))
    return WSGIMiddleware(site)


urlpatterns = []

if __name__ == "__main__":
    with serving(globals()[sys.argv[1]]()) as url:
        print(url, flush=True)
        sys.stdin.read()

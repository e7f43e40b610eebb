import os

from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connections
from django.http import HttpResponse
from django.urls import path
from sending import send
from sqlalchemy import make_url

from notify.middleware import DeferredWSGIMiddleware

url = make_url(os.environ["SITE_DATABASE"])
place = {"NAME": url.database, "USER": url.username, "HOST": url.host, "PORT": url.port}
settings.configure(
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "notify.integrations.django"],
    DATABASES={"default": {"ENGINE": f"django.db.backends.{url.get_backend_name().replace('ite', 'ite3')}", **place}},
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    SECRET_KEY="a key for these tests alone",
    DEBUG_PROPAGATE_EXCEPTIONS=True,
)
application = DeferredWSGIMiddleware(get_wsgi_application())

from django.contrib.auth.models import User  # noqa: E402

User.count = lambda self: User.objects.count()
call_command("migrate", verbosity=0)
User.objects.create(username="ada", email="ada@example.com")
connections.close_all()
urlpatterns = [path("<how>/<subject>", lambda request, **words: HttpResponse(send(User.objects.get(), **words)))]

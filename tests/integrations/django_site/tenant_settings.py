import os

from orgs import tenants
from site_settings import DATABASES, DEFAULT_AUTO_FIELD, SECRET_KEY  # noqa: F401

from notify import Tenancy

default = DATABASES["default"] | {"ENGINE": "orgs.backend"}
DATABASES = {
    "default": default,
    "b": default | {"NAME": os.environ["SITE_SECOND_DATABASE"]},
    "replica": default | {"HOST": "127.1"},
    "by_option": default | {"OPTIONS": {"options": "-c search_path=b"}},
}
DATABASE_ROUTERS = ["orgs.tenants.Router"]
INSTALLED_APPS = ["notify.integrations.django", "orgs"]
ALLOWED_HOSTS = ["testserver"]
ROOT_URLCONF = "orgs.urls"
NOTIFY = {
    "sandbox": True,
    "url": "http://testserver",
    "tenancy": Tenancy(current=tenants.current, enter=tenants.enter),
}

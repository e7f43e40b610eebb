import os

import pymysql
from sqlalchemy import make_url

pymysql.version_info = (2, 2, 8, "final", 0)  # Django asks it as it would ask mysqlclient
pymysql.install_as_MySQLdb()

url = make_url(os.environ["SITE_DATABASE"])
ENGINES = {"sqlite": "sqlite3", "postgresql": "postgresql", "mysql": "mysql", "mariadb": "mysql"}
DATABASES = {
    "default": {
        "ENGINE": f"django.db.backends.{ENGINES[url.get_backend_name()]}",
        "NAME": url.database,
        "USER": url.username or "",
        "PASSWORD": url.password or "",
        "HOST": url.host or "",
        "PORT": url.port or "",
        "CONN_MAX_AGE": 600,
        "CONN_HEALTH_CHECKS": True,
    },
    "other": {"ENGINE": "django.db.backends.sqlite3", "NAME": "other.db"},
}
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "notify.integrations.django", "store"]
SECRET_KEY = "a key for these tests alone"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
TIME_ZONE = "Europe/Berlin"
EMAIL_HOST, EMAIL_PORT, EMAIL_USE_TLS = "127.0.0.1", 2525, True
EMAIL_HOST_USER, EMAIL_HOST_PASSWORD = "shop@example.com", "p@ss/#word"
NOTIFY = {"sandbox": True}

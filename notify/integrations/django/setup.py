"""The module that `manage.py notify` gives its commands, and so their worker processes, as `--app`."""

import django

django.setup()

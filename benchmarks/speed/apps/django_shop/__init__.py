"""The Django app of `django_app`."""

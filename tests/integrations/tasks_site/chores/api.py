"""Django's tasks, or their backport."""

import django

if django.VERSION < (6,):
    import django_tasks as tasks
    from django_tasks import exceptions, signals
    from django_tasks.exceptions import InvalidTaskError as InvalidTask
else:
    from django import tasks
    from django.tasks import exceptions, signals
    from django.tasks.exceptions import InvalidTask

__all__ = ["InvalidTask", "exceptions", "signals", "tasks"]

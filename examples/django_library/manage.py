"""A lending library on Django. In this folder:

python manage.py migrate
python manage.py createsuperuser
python manage.py runserver
python manage.py notify work

Run createsuperuser again for a second reader. Staff also see the dashboard and the mail that was sent.
"""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    execute_from_command_line(sys.argv)

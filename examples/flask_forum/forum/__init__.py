"""A forum on Flask and Flask-SQLAlchemy. In the folder above:

gunicorn --preload --workers 2 'forum:create_app()'
flask --app forum notify work
"""

import os

from flask import Flask

from forum.models import db
from forum.views import signed_in, views
from notify.integrations.flask import Notify
from notify.integrations.flask.blueprints import dashboard, portal


def create_app(**config):
    app = Flask(__name__)
    app.config.update(
        SECRET_KEY=os.environ.get("SECRET_KEY") or os.urandom(32).hex(),
        SQLALCHEMY_DATABASE_URI="sqlite:///forum.db",
        SERVER_NAME=os.environ.get("SERVER_NAME", "localhost:8000"),  # for url_for in a worker
        NOTIFY={"sandbox": True, "app_name": "Forum"},
    )
    app.config.update(config)
    db.init_app(app)
    Notify(app)
    app.register_blueprint(views)
    app.register_blueprint(portal(authenticate=lambda request: signed_in()), url_prefix="/notify")
    app.register_blueprint(dashboard(authorize=is_moderator), url_prefix="/ops")
    with app.app_context():
        db.create_all()
    return app


def is_moderator(request):
    member = signed_in()
    return member is not None and member.id == 1

"""A forum on Flask and Flask-SQLAlchemy. In the folder above:

gunicorn --preload --workers 2 'forum:create_app()'
flask --app forum notify work

Signing in takes only an address. Members hear of each other's posts. The first also sees the dashboard and the mail.
"""

import os

from flask import Flask

from forum.models import db
from forum.views import signed_in, views
from notify.integrations.flask import Notify
from notify.integrations.flask.blueprints import dashboard, portal


def create_app(**config):
    app = Flask(__name__)
    server = os.environ.get("SERVER_NAME", "127.0.0.1:8000")
    app.config.update(
        SECRET_KEY=os.environ.get("SECRET_KEY", "for trying this example only"),  # signs sessions and links
        SQLALCHEMY_DATABASE_URI="sqlite:///forum.db",
        SERVER_NAME=server,  # for url_for in a worker
        NOTIFY={"sandbox": True, "app_name": "Forum", "url": f"http://{server}", "categories": {"posts": "New posts"}},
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

import os

from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sending import send
from sqlalchemy.orm import Mapped, mapped_column

from notify import Notifiable
from notify.integrations.flask import Notify
from notify.middleware import DeferredWSGIMiddleware

db = SQLAlchemy()


class User(Notifiable, db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str]

    def count(self):
        return db.session.query(User).count()


application = Flask(__name__)
application.config.update(SQLALCHEMY_DATABASE_URI=os.environ["SITE_DATABASE"])
application.config.update(SQLALCHEMY_ENGINE_OPTIONS={"max_overflow": -1})
application.wsgi_app = DeferredWSGIMiddleware(application.wsgi_app)
db.init_app(application)
Notify(application)
application.extensions["notify"].migrate()
with application.app_context():
    db.create_all()
    db.session.add(User(email="ada@example.com"))
    db.session.commit()
    db.engine.dispose()


@application.get("/<how>/<subject>")
def view(how, subject):
    return send(db.session.get(User, 1), how, subject)

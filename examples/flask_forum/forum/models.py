from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from notify import Notifiable

db = SQLAlchemy()


class Member(Notifiable, db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str]


class Post(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    text: Mapped[str]
    author_id: Mapped[int] = mapped_column(ForeignKey(Member.id))
    author: Mapped[Member] = relationship()

from flask import Blueprint, abort, redirect, request, session

from forum.models import Member, Post, db
from forum.notifications import Posted
from notify import send_to_many

views = Blueprint("forum", __name__)


def signed_in():
    return db.session.get(Member, session.get("id", 0))


@views.get("/")
def home():
    if not signed_in():
        return '<form method="post" action="/join"><input name="email" type="email"><button>Join</button></form>'
    return """<script type="module" src="/notify/inbox.js"></script><notify-inbox></notify-inbox>
    <form method="post" action="/posts"><input name="text"><button>Post</button></form>"""


@views.post("/join")
def join():
    db.session.add(member := Member(email=request.form["email"]))
    db.session.commit()
    session["id"] = member.id
    return redirect("/")


@views.post("/posts")
def post():
    author = signed_in() or abort(401)
    db.session.add(post := Post(text=request.form["text"], author=author))
    send_to_many(db.select(Member).where(Member.id != author.id), Posted(post))
    if "casino" in post.text:
        db.session.rollback()  # which takes the notifications with it
        abort(422)
    db.session.commit()
    return redirect("/")

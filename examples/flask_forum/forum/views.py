from flask import Blueprint, abort, redirect, render_template, request, session

from forum.models import Member, Post, db
from forum.notifications import Posted
from notify import send_to_many

views = Blueprint("forum", __name__)


def signed_in():
    return db.session.get(Member, session.get("id", 0))


@views.get("/")
def home():
    posts = db.session.scalars(db.select(Post).order_by(Post.id.desc()))
    return render_template("page.html", member=signed_in(), posts=posts)


@views.post("/join")
def join():
    email = request.form["email"]
    member = db.session.scalar(db.select(Member).filter_by(email=email)) or Member(email=email)
    db.session.add(member)
    db.session.commit()
    session["id"] = member.id
    return redirect("/")


@views.post("/sign-out")
def sign_out():
    session.clear()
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

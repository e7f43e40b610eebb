from dataclasses import dataclass

from flask import url_for

from forum.models import Post
from notify import MailMessage, Notification


@dataclass
class Posted(Notification, category="posts"):
    post: Post

    @property
    def url(self):
        return url_for("forum.home", _anchor=f"post-{self.post.id}", _external=True)

    def via(self, member):
        return ["mail", "database"]

    def to_mail(self, member):
        mail = MailMessage().line(f"{self.post.author.email} wrote post {Post.query.count()}:").panel(self.post.text)
        return mail.action("Read on", self.url)

    def to_database(self, member):
        return {"title": "A new post", "body": self.post.text, "url": self.url}

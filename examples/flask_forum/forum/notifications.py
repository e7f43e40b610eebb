from dataclasses import dataclass

from flask import url_for

from forum.models import Post
from notify import MailMessage, Notification


@dataclass
class Posted(Notification):
    post: Post

    def via(self, member):
        return ["mail", "database"]

    def to_mail(self, member):
        mail = MailMessage().line(f"{self.post.author.email} wrote post {Post.query.count()}:").panel(self.post.text)
        return mail.action("Read on", url_for("forum.home", _external=True))

    def to_database(self, member):
        return {"title": "A new post", "body": self.post.text}

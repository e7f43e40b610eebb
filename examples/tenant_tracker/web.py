"""The tracker's site, with the bell and the portal in each tenant's look. Signing in takes only an address."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Form, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.templating import Jinja2Templates
from sqlalchemy import select
from sqlalchemy.orm import Session
from starlette.middleware.sessions import SessionMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send
from tracker import SECRET_KEY, Issue, Org, User, add, comment, create_orgs, sessions, use_org

from notify import Topic
from notify.web import portal

templates = Jinja2Templates(Path(__file__).with_name("templates"))


def in_own_org(app: ASGIApp) -> ASGIApp:
    """This middleware puts every request, and so the portal, in the tenant of whoever is signed in."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        org = scope.get("session", {}).get("org")
        with use_org(org) if org else nullcontext():
            await app(scope, receive, send)

    return serve


def user_of(request: Request, session: Session) -> User | None:
    return session.scalar(select(User).filter_by(id=request.session.get("id"), org=request.session.get("org")))


def signed_in(request: Request) -> User | None:
    with sessions() as session:
        return user_of(request, session)


@asynccontextmanager
async def lifespan(site: FastAPI) -> AsyncIterator[None]:
    create_orgs()
    yield


site = FastAPI(lifespan=lifespan)
site.add_middleware(in_own_org)
site.add_middleware(SessionMiddleware, secret_key=SECRET_KEY)
site.mount("/notify", portal(authenticate=signed_in))


@site.get("/")
def home(request: Request) -> HTMLResponse:
    with sessions() as session:
        issues = session.scalars(select(Issue).filter_by(org=request.session.get("org")).order_by(Issue.id))
        orgs = session.scalars(select(Org).order_by(Org.id))
        values = {"user": user_of(request, session), "issues": issues, "orgs": orgs}
        return templates.TemplateResponse(request, "page.html", values)


@site.post("/join")
def join(request: Request, org: Annotated[str, Form()], email: Annotated[str, Form()]) -> RedirectResponse:
    with sessions.begin() as session:
        if session.get(Org, org) is None:
            raise HTTPException(404)
    with use_org(org), sessions.begin() as session:
        if (user := session.scalar(select(User).filter_by(org=org, email=email))) is None:
            issue = session.scalar(select(Issue).filter_by(org=org)) or add(session, Issue(title="The login is down"))
            Topic(issue).subscribe(user := add(session, User(email=email)))
        request.session.update(id=user.id, org=org)
    return RedirectResponse("/", 303)


@site.post("/sign-out")
def sign_out(request: Request) -> RedirectResponse:
    request.session.clear()
    return RedirectResponse("/", 303)


@site.post("/issues/{id}/comments")
def add_comment(request: Request, id: int, text: Annotated[str, Form()]) -> RedirectResponse:
    with sessions.begin() as session:
        if (user := user_of(request, session)) is None:
            raise HTTPException(401)
        if (issue := session.scalar(select(Issue).filter_by(id=id, org=user.org))) is None:
            raise HTTPException(404)
        comment(issue, user, text)
    return RedirectResponse("/", 303)

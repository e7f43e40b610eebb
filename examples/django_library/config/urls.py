from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path
from library import views

from notify.integrations.django.urls import dashboard, portal

urlpatterns = [
    path("", views.home),
    path("loans", views.borrow),
    path("accounts/login/", LoginView.as_view(template_name="page.html")),
    path("accounts/logout/", LogoutView.as_view()),
    path("notify/", portal()),
    path("ops/", dashboard(authorize=lambda request: request.user.is_staff)),
]

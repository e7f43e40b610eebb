from django.urls import path

from notify.integrations.django.urls import portal
from orgs.models import Member

urlpatterns = [path("notify/", portal(authenticate=lambda request: Member.objects.get()))]

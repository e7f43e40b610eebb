from django.core.exceptions import PermissionDenied
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from library.notifications import BookLent

MOST_LOANS = 3


def home(request):
    return render(request, "page.html", {"reader": request.user})


@require_POST
def borrow(request):
    loan = request.user.loan_set.create(title=request.POST["title"])
    request.user.notify(BookLent(loan))
    if request.user.loan_set.count() > MOST_LOANS:
        raise PermissionDenied  # the rollback takes the notification with it
    return redirect("/")

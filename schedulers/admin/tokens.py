"""API tokens."""

from operator import attrgetter
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth import get_user_model
from django.db.models import F, Q, QuerySet
from django.http import HttpRequest, HttpResponse

from schedulers import permissions
from schedulers.admin import markup, submissions
from schedulers.admin.fields import pick
from schedulers.admin.listing import Action
from schedulers.admin.pages import FORM, Route, actor, posted
from schedulers.admin.sorting import Cell, Orders, SortedPages
from schedulers.models import ApiToken
from schedulers.operations import tokens
from schedulers.text import wording

DAY = 86400


class TokenForm(forms.Form):
    user = pick(get_user_model(), required=True, help_text="The token has this user's rights.")
    name = forms.CharField(required=False, max_length=200, help_text="What it is for.")
    expires_in = forms.TypedChoiceField(
        label="Expires",
        coerce=int,
        required=False,
        empty_value=None,
        initial=90 * DAY,
        choices=[*((days * DAY, f"In {days} days") for days in (7, 30, 90, 365)), ("", "Never")],
    )


class TokenPages(SortedPages[ApiToken]):
    """As in the API, people manage their own tokens, and a superuser everybody's."""

    routes = (Route("", "changelist", permissions.VIEW, FORM), Route("add/", "add", permissions.VIEW, FORM))
    row_page = ""
    lead = "Keys to the HTTP API. Only a digest of each is stored."
    list_display = ("token", "user", "state", "expires", "last_used")
    orders: Orders = {
        "user": Cell(attrgetter("user")),
        "expires": F("expires_at"),
        "last used": F("last_used_at"),
    }
    is_short = True
    bulk = (Action("revoke", "Revoke", permissions.VIEW, Q(revoked_at=None)),)
    search_fields = ("name",)
    search_help_text = "Search by name"

    def get_queryset(self, request: HttpRequest) -> QuerySet[ApiToken]:
        rows = ApiToken.objects.select_related("user")
        return rows if permissions.SUPERUSER.held_by(request.user) else rows.filter(user_id=request.user.pk or 0)

    def token(self, token: ApiToken) -> str:
        return str(token)

    def state(self, token: ApiToken) -> str:
        state = tokens.state(token)
        return markup.badge(state, "good" if state == "active" else "idle")

    def expires(self, token: ApiToken) -> str:
        return markup.when(token.expires_at) or "Never"

    @admin.display(description="last used")
    def last_used(self, token: ApiToken) -> str:
        return markup.ago(token.last_used_at) or "Never"

    def revoke_chosen(self, request: HttpRequest, rows: QuerySet[ApiToken]) -> HttpResponse:
        return self.done(request, f"Revoked {wording.counted(tokens.revoke(rows, by=actor(request)), 'token')}.")

    def add_page(self, request: HttpRequest) -> HttpResponse:
        def issue(values: dict[str, Any]) -> HttpResponse:
            asked = {"name": values["name"] or None, "expires_in": values["expires_in"]}
            token, key = tokens.issue(values.get("user", request.user), asked, by=actor(request))
            # The key goes in this response alone. A message would put it in a cookie or the session.
            page = self.render(request, "token", token, key=key, trail=self.trail())
            lost = f"The token {token} was made, and its key is shown only once. If you missed it, revoke the token."
            return submissions.acted(page, self.url("changelist"), lost)

        form = TokenForm(posted(request), initial={"user": request.user.pk})
        if not permissions.SUPERUSER.held_by(request.user):
            del form.fields["user"]
        return self.ask(request, "Add API token", form, issue, trail=self.trail(), button="Make the token")

"""/tokens."""

from typing import Any, Literal, cast

from django.contrib.auth.base_user import AbstractBaseUser
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from schedulers import permissions
from schedulers.api.endpoints import Endpoint, Page, PageQuery, each, find, operation, route
from schedulers.errors import NotFound, invalid
from schedulers.models import ApiToken
from schedulers.operations import model_fields, records, tokens
from schedulers.text import parsing

SHOWN = {"user": str, "state": Literal["active", "disabled", "expired", "revoked"]}


class NewTokenFields(tokens.TokenFields):
    user: parsing.Name | None = Field(None, description="A username. Only a superuser may name someone else.")


def tokens_of(request: Request) -> QuerySet[ApiToken]:
    rows = ApiToken.objects.select_related("user")
    user: Any = request.user
    return rows if permissions.SUPERUSER.held_by(user) else rows.filter(user=user)


class Tokens(Endpoint):
    @operation(permissions.USER, query=PageQuery, returns=Page(model_fields.shown(ApiToken, "Token", **SHOWN)))
    def get(self, request: Request) -> Response:
        """List your tokens, or as a superuser everybody's"""
        return self.page(tokens_of(request), each(records.token))

    @operation(
        permissions.USER,
        body=NewTokenFields,
        example={"name": "deploys", "expires_in": 86400},
        returns=model_fields.shown(ApiToken, "NewToken", key=str, **SHOWN),
        status=201,
    )
    def post(self, request: Request) -> Response:
        """Issue a token

        Its `key` cannot be had again. A token that will expire cannot issue others.
        """
        asked = parsing.parse(NewTokenFields, request.data)
        if getattr(request.auth, "expires_at", None):
            raise PermissionDenied("A token that will expire cannot issue others, which could outlive it.")
        owner = cast(AbstractBaseUser, request.user)
        if asked.user and asked.user != owner.get_username():
            permissions.SUPERUSER.require(owner, "Issuing a token for someone else")
            try:
                owner = tokens.user_named(asked.user)
            except NotFound as error:
                raise invalid("user", str(error)) from None
        token, key = tokens.issue(owner, asked.model_dump(exclude={"user"}, exclude_unset=True), by=self.actor)
        return Response(records.token(token) | {"key": key}, 201, headers={"Cache-Control": "no-store"})


class OneToken(Endpoint):
    @operation(permissions.USER, status=204)
    def delete(self, request: Request, id: str) -> Response:
        """Revoke one of your tokens, or as a superuser anybody's"""
        tokens.revoke(ApiToken.objects.filter(pk=find(tokens_of(request), id).pk), by=self.actor)
        return Response(status=204)


urlpatterns = [route("tokens", Tokens), route("tokens/{id}", OneToken)]

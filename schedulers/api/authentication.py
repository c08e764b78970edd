"""Who is calling: the owner of a token, or somebody who is logged in to the admin."""

from typing import Any

from django.core.exceptions import PermissionDenied
from rest_framework import authentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from schedulers.operations import tokens


class TokenAuthentication(authentication.BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[Any, Any] | None:
        scheme, _, key = request.headers.get("Authorization", "").strip().partition(" ")
        # Prometheus and many other clients send Bearer unless told otherwise.
        if scheme.lower() not in ("token", "bearer"):
            return None
        try:
            token = tokens.verify(key.strip())
        except PermissionDenied as error:
            raise AuthenticationFailed(str(error)) from None
        return token.user, token

    def authenticate_header(self, request: Request) -> str:
        return "Token"

"""Exchanges a Microsoft Entra token for the refresh token that ACR takes as a password."""

import base64
import os

from updater.net.http import MIB, json_object, redacted
from updater.registry.clouds.hosts import refusal_hint
from updater.registry.clouds.sdk import CloudLoginError, Token
from updater.registry.credentials import Credential
from updater.registry.errors import REFUSALS
from updater.registry.host import Host

# This name tells ACR that the password is a refresh token.
_USERNAME = "00000000-0000-0000-0000-000000000000"


async def exchange(host: Host, entra: Token, account: object) -> Token:
    url = host.origin / "oauth2/exchange"
    form = {
        "grant_type": "access_token",
        "service": host.name,
        "tenant": os.environ.get("AZURE_TENANT_ID", ""),
        "access_token": entra.credential.password,
    }
    response = await host.request("POST", url, limit=MIB, account=account, headers={}, form=form)
    if not response.ok:
        hint = f"; {refusal_hint(host.name, 'azure', was_tried=True)}" if response.status in REFUSALS else ""
        raise CloudLoginError(f"{redacted(url)} answered {response.status}{hint}")
    token = response.json().get("refresh_token")
    if not token or not isinstance(token, str):
        raise CloudLoginError(f"{redacted(url)} gave no token")
    return Token(Credential(_USERNAME, token), _expiry_of(token) or entra.expires_at)


def _expiry_of(token: str) -> float | None:
    """The answer states no lifetime, but the token is a JWT. Only the registry needs to verify it."""
    try:
        return float(json_object(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (ValueError, LookupError, TypeError, OverflowError):
        return None

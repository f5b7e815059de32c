"""Gets a token for Artifact Registry from Application Default Credentials, such as GKE's metadata server."""

import os
from datetime import UTC
from typing import Any

import google.auth
from google.auth import compute_engine, exceptions
from google.auth.transport.requests import Request

from updater.registry.clouds.sdk import REQUEST_SECONDS, CloudLoginError, Token, check_file_in
from updater.registry.credentials import Credential

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_USERNAME = "oauth2accesstoken"
_FILE_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"


class _BoundedRequest(Request):  # type: ignore[misc]
    """The SDK's own timeout is two minutes."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        options.setdefault("timeout", REQUEST_SECONDS)
        return super().__call__(*arguments, **options)


def fetch_token(_host: str) -> Token:
    check_file_in(_FILE_VARIABLE)
    request = _BoundedRequest()
    try:
        credentials, _ = google.auth.default([_SCOPE], request)
    except exceptions.DefaultCredentialsError:
        if os.environ.get(_FILE_VARIABLE):
            raise CloudLoginError(f"the file that {_FILE_VARIABLE} names holds no credentials") from None
        raise CloudLoginError(
            f"the pod has no Google identity: no metadata server answers, and {_FILE_VARIABLE} is not set; "
            "turn on Workload Identity Federation for the GKE cluster and its node pool"
        ) from None
    try:
        credentials.refresh(request)
    except exceptions.GoogleAuthError as error:
        if isinstance(credentials, compute_engine.Credentials):
            raise CloudLoginError(
                "the metadata server gave no token; if the updater's service account has the annotation "
                "iam.gke.io/gcp-service-account, that account must exist and grant it roles/iam.workloadIdentityUser"
            ) from None
        raise CloudLoginError(
            f"Google gave no token for the credentials in {_FILE_VARIABLE}, or gcloud's ({type(error).__name__})"
        ) from None
    if not credentials.token or not credentials.expiry:
        raise CloudLoginError("Google answered without a token or its expiry")
    # The SDK's times are in UTC, without a zone.
    return Token(Credential(_USERNAME, credentials.token), credentials.expiry.replace(tzinfo=UTC).timestamp())

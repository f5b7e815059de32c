"""Gets a token for ECR through botocore's credential chain, which covers IRSA and EKS Pod Identity."""

import base64
import os
import re
from typing import Any

from botocore import exceptions
from botocore.config import Config
from botocore.loaders import create_loader
from botocore.session import Session

from updater.model.text import excerpt
from updater.registry.clouds.hosts import ECR_HOST
from updater.registry.clouds.sdk import REQUEST_SECONDS, CloudLoginError, Token, check_file_in
from updater.registry.credentials import Credential

_PUBLIC_HOSTS = {"public.ecr.aws", "ecr-public.aws.com"}
_PUBLIC_REGION = "us-east-1"
_DENIED = {"AccessDenied", "AccessDeniedException"}

# Loaded once for all sessions, or hosts that log in together would each parse megabytes of JSON.
_loader = create_loader()
_loader.load_data_with_path("endpoints")
_loader.load_service_model("ecr", "service-2")


def fetch_token(host: str) -> Token:
    check_file_in("AWS_WEB_IDENTITY_TOKEN_FILE")
    check_file_in("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
    host = host.removesuffix(":443")
    try:
        data = _authorization_data(host)
    except exceptions.ClientError as error:
        raise CloudLoginError(_describe_refusal(error, host)) from None
    except exceptions.BotoCoreError as error:
        raise CloudLoginError(_describe(error)) from None
    username, _, password = base64.b64decode(data["authorizationToken"]).decode().partition(":")
    return Token(Credential(username, password), data["expiresAt"].timestamp())


def _authorization_data(host: str) -> Any:
    session = Session()
    session.register_component("data_loader", _loader)
    retries = {"mode": "standard", "total_max_attempts": 2}
    config = Config(connect_timeout=REQUEST_SECONDS, read_timeout=REQUEST_SECONDS, retries=retries)
    # As the default, it also applies to the client that botocore makes for STS.
    session.set_default_client_config(config)
    if host in _PUBLIC_HOSTS:
        client = session.create_client("ecr-public", _PUBLIC_REGION)
        return client.get_authorization_token()["authorizationData"]
    if named := ECR_HOST.fullmatch(host):
        region, arguments = named["region"], {"registryIds": [named["account"]]}
    else:
        region, arguments = os.environ.get("AWS_REGION") or session.get_config_variable("region"), {}
    if not region:
        raise CloudLoginError("the host's name has no region in it, so set AWS_REGION")
    return session.create_client("ecr", region).get_authorization_token(**arguments)["authorizationData"][0]


def _describe_refusal(error: Any, host: str) -> str:
    code = str(error.response.get("Error", {}).get("Code"))
    code = code if re.fullmatch(r"[A-Za-z]{1,64}|\d{3}", code) else "an error"
    arn = excerpt(os.environ.get("AWS_ROLE_ARN", ""))
    role = f"the role {arn}" if arn else "the updater's role"
    if error.operation_name == "GetAuthorizationToken":
        needed = "ecr:GetAuthorizationToken"
        if host in _PUBLIC_HOSTS:
            needed = "ecr-public:GetAuthorizationToken and sts:GetServiceBearerToken"
        return f"ECR answered {code}" + (f"; {role} needs {needed}" if code in _DENIED else "")
    answer = f"AWS answered {code} to {error.operation_name}"
    if code == "InvalidIdentityToken":
        return f"{answer}; IAM needs an OIDC provider for this cluster, with the audience sts.amazonaws.com"
    if code in _DENIED:
        return f"{answer}; {role} must exist, and its trust policy must name the updater's service account"
    return answer


def _describe(error: Exception) -> str:
    has_irsa_token = "AWS_WEB_IDENTITY_TOKEN_FILE" in os.environ
    match error:
        case exceptions.NoCredentialsError():
            return (
                "the pod has no AWS identity: neither AWS_WEB_IDENTITY_TOKEN_FILE nor "
                "AWS_CONTAINER_CREDENTIALS_FULL_URI is set; annotate the updater's service account with "
                "eks.amazonaws.com/role-arn, or give it an EKS Pod Identity association, and restart the pod"
            )
        case exceptions.InvalidConfigError() if has_irsa_token and not os.environ.get("AWS_ROLE_ARN"):
            return "AWS_ROLE_ARN is not set; annotate the updater's service account with eks.amazonaws.com/role-arn"
        case exceptions.CredentialRetrievalError(kwargs={"provider": "container-role"}):
            return (
                "the agent at AWS_CONTAINER_CREDENTIALS_FULL_URI gave no credentials; check that the "
                "eks-pod-identity-agent add-on runs, and that the associated role trusts pods.eks.amazonaws.com"
            )
        case exceptions.PartialCredentialsError():
            return f"the AWS credentials lack {error.kwargs['cred_var']}"
        case exceptions.ProfileNotFound():
            return "the profile that AWS_PROFILE names doesn't exist"
        case exceptions.ConnectionError() | exceptions.HTTPClientError():
            return f"STS or ECR's API gave no answer ({type(error).__name__}); the pod must be able to reach both"
        case _:
            return f"its SDK raised {type(error).__name__}"

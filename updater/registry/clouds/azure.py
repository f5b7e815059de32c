"""Gets a Microsoft Entra token for ACR from the federated token that AKS mounts in the pod."""

import os
import re

from azure.core.exceptions import AzureError, ClientAuthenticationError
from azure.identity import WorkloadIdentityCredential

from updater.registry.clouds.sdk import REQUEST_SECONDS, CloudLoginError, Token, check_file_in
from updater.registry.credentials import Credential

# A token for Resource Manager would also open the rest of Azure, and a registry can be set to refuse it.
_SCOPE = "https://containerregistry.azure.net/.default"
_CLIENT_ID = "annotate the updater's service account with azure.workload.identity/client-id"
_TENANT_ID = "annotate the updater's service account with azure.workload.identity/tenant-id"
_FEDERATION = (
    "the identity needs a federated credential with the cluster's OIDC issuer, "
    "and the updater's service account as its subject"
)
_FIX_BY_VARIABLE = {
    "AZURE_FEDERATED_TOKEN_FILE": 'label the updater\'s pod with azure.workload.identity/use: "true"',
    "AZURE_CLIENT_ID": _CLIENT_ID,
    "AZURE_TENANT_ID": _TENANT_ID,
}
_FIX_BY_CODE = {
    "AADSTS70021": _FEDERATION,
    "AADSTS70025": _FEDERATION,
    "AADSTS700211": _FEDERATION,
    "AADSTS700213": _FEDERATION,
    "AADSTS700016": f"the tenant has no identity with that AZURE_CLIENT_ID; {_CLIENT_ID}",
    "AADSTS90002": f"there is no tenant with that AZURE_TENANT_ID; {_TENANT_ID}",
}


def fetch_token(_host: str) -> Token:
    """The registry doesn't take this token as a password: see `acr.exchange`."""
    for variable, fix in _FIX_BY_VARIABLE.items():
        if not os.environ.get(variable):
            raise CloudLoginError(f"{variable} is not set; {fix}, and restart the pod")
    check_file_in("AZURE_FEDERATED_TOKEN_FILE")
    try:
        with WorkloadIdentityCredential(
            connection_timeout=REQUEST_SECONDS, read_timeout=REQUEST_SECONDS, retry_total=1
        ) as credential:
            token = credential.get_token(_SCOPE)
    except ClientAuthenticationError as error:
        code = found[0] if (found := re.search(r"AADSTS\d{1,8}", str(error))) else "an error"
        fix = _FIX_BY_CODE.get(code, "check AZURE_CLIENT_ID, and that identity's federated credential")
        raise CloudLoginError(f"Microsoft Entra ID answered {code}; {fix}") from None
    except AzureError as error:
        raise CloudLoginError(
            f"Microsoft Entra ID, at AZURE_AUTHORITY_HOST, gave no usable answer ({type(error).__name__})"
        ) from None
    return Token(Credential(password=token.token), token.expires_on)

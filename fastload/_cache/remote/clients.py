"""Makes obstore's client for a URL, with the settings that the store's own tools would use."""

import os
from datetime import timedelta
from typing import Any
from urllib.parse import quote

_ATTEMPTS = 10


def client_for(url: str) -> Any:
    from obstore.store import from_url

    scheme, _, rest = url.partition("://")
    options: Any = _for_s3() if scheme in ("s3", "s3a") else {}
    if not scheme.startswith("http"):  # As in the stores' own tools, a key is not encoded.
        bucket, _, prefix = rest.partition("/")
        url = f"{scheme}://{bucket}/{quote(prefix)}"
    attempts = os.environ.get("AWS_MAX_ATTEMPTS", "")
    return from_url(
        url,
        # Plain HTTP is used only where the URL or the user's endpoint asks for it.
        client_options={"allow_http": True, "read_timeout": "30s", "timeout": "10m"},
        retry_config={
            "max_retries": max(int(attempts) if attempts.isdecimal() else _ATTEMPTS, 1) - 1,
            "backoff": {"max_backoff": timedelta(seconds=5)},
        },
        **options,
    )


def _for_s3() -> dict[str, Any]:
    """obstore reads the variables, but not the profiles of ~/.aws. botocore reads both."""
    import botocore.session
    from botocore.configprovider import ConfiguredEndpointProvider
    from obstore.auth.boto3 import Boto3CredentialProvider

    session = botocore.session.Session()
    endpoints = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3")
    region = os.environ.get("AWS_REGION") or session.get_config_variable("region")
    options = {"endpoint": endpoints.provide(), "region": region}
    credentials = None if os.environ.get("AWS_SKIP_SIGNATURE") else session.get_credentials()
    if credentials is None:
        options["skip_signature"] = True  # A public bucket needs none, and any other says so.
    elif credentials.method != "env":
        options["credential_provider"] = Boto3CredentialProvider(session, ttl=timedelta(minutes=6))
    return {name: value for name, value in options.items() if value}

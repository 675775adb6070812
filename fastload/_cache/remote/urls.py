"""The URLs of object stores."""

import re
from typing import Any
from urllib.parse import urlsplit

_URL = re.compile(r"[a-z][a-z0-9]+://")
# Azure names a container in the place of a user: abfss://container@account.dfs.core.windows.net
_WITH_CONTAINER = ("az", "adl", "azure", "abfs", "abfss")


def is_url(value: Any) -> bool:
    return isinstance(value, str) and bool(_URL.match(value))


def checked(url: str, argument: str) -> str:
    """Without a last slash.

    Raises:
        ValueError: If it may hold a credential, which would then reach messages and manifests.
    """
    parts = urlsplit(url)
    has_user = "@" in parts.netloc and (parts.scheme not in _WITH_CONTAINER or parts.password)
    if has_user or "?" in url or re.match(r"[^/]+//[^/@]*:(?!\d+(/|$))", url):
        raise ValueError(
            f"The URL in {argument} has a user, a password or a query. Leave that out, and give "
            "credentials in the store's usual variables, such as AWS_ACCESS_KEY_ID."
        )
    if not parts.netloc:
        raise ValueError(f"{argument}={url!r} names no bucket. Use a URL such as s3://bucket/data.")
    return url.rstrip("/")

"""Validating a server's URL and token. Errors omit both values, because a mistyped value may contain a secret."""

import ipaddress
import os
import re
from urllib.parse import urlsplit

from ..errors import UsageError

TOKEN_ENVIRONMENT_VARIABLE = "TTA_BENCH_TOKEN"
DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8000


def validate_url(url: object) -> str:
    text = str(url).strip().rstrip("/")
    if re.search(r"[@?#]", text):
        raise UsageError(
            f"--server must have no user name, password or query. Set {TOKEN_ENVIRONMENT_VARIABLE} to send a token."
        )
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in ("http", "https") and parts.port != 0 and (parts.hostname or "").encode("idna")
    except ValueError:
        is_valid = False
    if not is_valid or not text.isprintable() or " " in text:
        raise UsageError(f"--server must be a URL such as http://{DEFAULT_HOST}:{DEFAULT_PORT}.")
    return text


def read_token() -> str | None:
    token = os.environ.get(TOKEN_ENVIRONMENT_VARIABLE, "").strip()
    # Validate the token before httpx does, because httpx's error for an invalid header would include the token.
    if not re.fullmatch(r"[!-~]*", token):
        raise UsageError(
            f"{TOKEN_ENVIRONMENT_VARIABLE} must be printable ASCII with no spaces. Use `openssl rand -hex 32`."
        )
    return token or None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

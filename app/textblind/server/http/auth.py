"""Bearer tokens. They are checked before a route runs, and so before its body is read."""

import hashlib
import logging
import secrets
from collections.abc import Callable, Coroutine
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from filelock import FileLock

from textblind.errors import InvalidInput, Unauthorized
from textblind.settings import RESERVED_KEY_NAMES, Settings
from textblind.support.callers import caller
from textblind.support.files import read_text, write_atomically

log = logging.getLogger(__name__)

SHARED, ADMIN = RESERVED_KEY_NAMES  # of TEXTBLIND_API_KEY and of the admin token


def admin_token(settings: Settings) -> str:
    """Return the token that is set, or else the one in the data folder, which is made at the first start."""
    if settings.admin_token:
        return settings.admin_token.get_secret_value()
    path = settings.data_dir / "admin-token"
    try:
        with FileLock(path.with_suffix(".lock")):  # replicas that start together must agree
            if not (path.exists() and read_text(path).strip()):
                write_atomically(path, secrets.token_urlsafe(32) + "\n", mode=0o600)
    except OSError as error:
        raise InvalidInput(f"{path.parent} cannot be written: {error.strerror}. Set TEXTBLIND_DATA_DIR.") from None
    log.info("The admin token is in %s", path)
    return read_text(path).strip()


def api_keys(settings: Settings) -> dict[str, str]:
    """Return the keys that open the inference routes, by name."""
    keys = settings.api_keys | ({SHARED: settings.api_key} if settings.api_key else {})
    return {name: key.get_secret_value() for name, key in keys.items()}


def bearer(kind: str, accepted: dict[str, str]) -> Callable[..., Coroutine[None, None, None]]:
    """Return a FastAPI dependency that raises `Unauthorized` unless a request has one of the `accepted` tokens.

    The token's name goes in the request's state, and becomes the caller.
    """
    scheme = HTTPBearer(scheme_name=kind.replace(" ", "_"), auto_error=False)
    # Equal lengths, so no length leaks.
    digests = {name: hashlib.sha256(token.encode()).digest() for name, token in accepted.items()}

    async def check(request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(scheme)]) -> None:
        offered = hashlib.sha256(given.credentials.encode("latin-1") if given else b"").digest()
        if not (given and (names := [name for name in digests if secrets.compare_digest(offered, digests[name])])):
            raise Unauthorized(f"This route needs the {kind}. Send the header `Authorization: Bearer` with it.")
        request.state.key = name = names[0]
        # Many clients may hold the single key, so their addresses still tell them apart.
        caller.set(f"{name} {caller.get()}" if name in (SHARED, ADMIN) else f"{name} ")

    return check

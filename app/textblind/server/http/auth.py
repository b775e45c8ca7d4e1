"""Bearer tokens. They are checked before a route runs, and so before its body is read."""

import hashlib
import logging
import secrets
from collections.abc import Callable, Coroutine
from typing import Annotated

from fastapi import Depends
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from filelock import FileLock

from textblind.errors import InvalidInput, Unauthorized
from textblind.settings import Settings
from textblind.support.files import read_text, write_atomically

log = logging.getLogger(__name__)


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


def bearer(name: str, *accepted: str) -> Callable[..., Coroutine[None, None, None]]:
    """Return a FastAPI dependency that raises `Unauthorized` unless a request has one of the `accepted` tokens."""
    scheme = HTTPBearer(scheme_name=name.replace(" ", "_"), auto_error=False)
    digests = [hashlib.sha256(token.encode()).digest() for token in accepted]  # equal lengths, so no length leaks

    async def check(given: Annotated[HTTPAuthorizationCredentials | None, Depends(scheme)]) -> None:
        offered = hashlib.sha256(given.credentials.encode("latin-1") if given else b"").digest()
        if not (given and sum(secrets.compare_digest(offered, digest) for digest in digests)):
            raise Unauthorized(f"This route needs the {name}. Send the header `Authorization: Bearer` with it.")

    return check

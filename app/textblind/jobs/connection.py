"""Connecting to Redis, and naming keys in it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from textblind.errors import InvalidInput, Unavailable

FOLLOW_SECONDS = 0.4  # between two looks at what other replicas have changed
TIMEOUT = 3  # seconds; callers get a prompt 503 and try again, so the client itself does not


def connect(url: str) -> Redis:
    try:
        return Redis.from_url(url, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT, retry=Retry(NoBackoff(), 0))
    except ValueError:  # its message may quote the password
        raise InvalidInput(
            "TEXTBLIND_REDIS_URL is not a Redis URL. Write redis://[:PASSWORD@]HOST:PORT, and URL-encode the password."
        ) from None


def key(fingerprint: str, *names: str) -> str:
    """Return a Redis key. It starts with the fingerprint, so that servers of different models can share one Redis."""
    return ":".join(("textblind", fingerprint, *names))


@contextmanager
def reaching_redis(trouble: Callable[[], str | None] = lambda: None) -> Iterator[None]:
    """Turn Redis's errors into `Unavailable`. `trouble` may know the cause better than the error does."""
    try:
        yield
    except RedisError as error:
        raise Unavailable(
            f"Redis is not available ({trouble() or error}). "
            "Classification is unaffected; try again when Redis is back."
        ) from None

"""The stored policies of one set of weights, and a replica's copy of them, which outlasts an outage of Redis."""

import json
import logging
import re
import time
from contextlib import suppress
from threading import Lock
from typing import Any, NamedTuple

from cachetools import LRUCache
from more_itertools import map_except
from pydantic import ValidationError
from redis import Redis, RedisError

from textblind.errors import Conflict, InvalidInput, NotFound, quoted
from textblind.inputs.policy import Policy
from textblind.jobs.connection import FOLLOW_SECONDS, key

log = logging.getLogger(__name__)

MOST_POLICIES = 100
KEPT_VERSIONS = 1_000  # of each policy
EARLIER_IN_MEMORY = 100
NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}"
REFERENCE = re.compile(rf"({NAME})(?:@([0-9]{{1,9}}))?")


class Versions(NamedTuple):
    """A deleted policy keeps its numbers, with `first` past `latest`, so that `name@version` never changes meaning."""

    first: int = 1
    latest: int = 0

    def __contains__(self, version: Any) -> bool:
        return self.first <= version <= self.latest

    def __bool__(self) -> bool:
        return self.latest in self


class PolicyStore:
    def __init__(self, redis: Redis, fingerprint: str) -> None:
        self._redis: Any = redis  # redis-py types every reply as "a value or an awaitable"
        self._index, self._files = key(fingerprint, "policies"), lambda name: key(fingerprint, "policy", name)
        self._latest: dict[str, tuple[Versions, Policy]] = {}  # replaced whole, so it is read without a lock
        self._seen: dict[str, Versions] = {}  # in Redis, at the last `sync`
        self._earlier = LRUCache[tuple[str, int], Policy](EARLIER_IN_MEMORY)
        self._syncing, self._remembering = Lock(), Lock()

    def in_memory(self, reference: str) -> tuple[str, Policy] | None:
        """Like `get`, but return None where that would have to ask Redis."""
        name, version = _split(reference)
        versions, policy = self._latest.get(name, (Versions(), None))
        version = versions.latest if version is None else version
        if version != versions.latest:
            with self._remembering:
                policy = self._earlier.get((name, version))
        return (f"{name}@{version}", policy) if policy and version in versions else None

    def get(self, reference: str) -> tuple[str, Policy]:
        """Return the policy `name` or `name@version`, after its full name. Raises `NotFound`."""
        name, version = _split(reference)
        self.sync()  # so that a policy which has been used once is known in an outage
        version = self.versions().get(name, Versions()).latest if version is None else version
        if not (policy := self._read(name, version)):
            raise NotFound(f"There is no policy {quoted(reference)}. GET /policies lists them.")
        with self._remembering:
            self._earlier[name, version] = policy
        return f"{name}@{version}", policy

    def versions(self) -> dict[str, Versions]:
        """Return every policy's versions by its name, also for the deleted ones."""
        entries = self._redis.hgetall(self._index).items()
        return dict(
            map_except(
                lambda entry: (entry[0].decode(), Versions(*json.loads(entry[1]))), entries, ValueError, TypeError
            )
        )

    def put(self, name: str, policy: Policy) -> str:
        """Store a new version, and return its full name. Raises `Conflict` if there are too many policies."""

        def add(transaction: Any) -> str:
            known = self.versions()
            if not (old := known.get(name, Versions())) and sum(map(bool, known.values())) >= MOST_POLICIES:
                raise Conflict(f"There are already {MOST_POLICIES} policies. Delete one first.")
            version = old.latest + 1
            transaction.multi()
            transaction.hset(self._files(name), version, policy.model_dump_json(exclude_unset=True))
            transaction.hdel(self._files(name), version - KEPT_VERSIONS)
            transaction.hset(self._index, name, json.dumps([max(old.first, version - KEPT_VERSIONS + 1), version]))
            return f"{name}@{version}"

        check_name(name)
        reference = self._redis.transaction(add, self._index, value_from_callable=True)
        self.sync()
        return reference

    def delete(self, name: str) -> None:
        """Delete all of a policy's versions. Raises `NotFound`."""

        def remove(transaction: Any) -> None:
            if not (versions := self.versions().get(name)):
                raise NotFound(f"There is no policy {quoted(name)}. GET /policies lists them.")
            transaction.multi()
            transaction.delete(self._files(name))
            transaction.hset(self._index, name, json.dumps([versions.latest + 1, versions.latest]))

        check_name(name)
        self._redis.transaction(remove, self._index)
        self.sync()

    def sync(self) -> None:
        """Copy each policy's latest version into memory. If Redis has lost a policy, give it back."""
        with self._syncing:
            stored, latest = self.versions(), {}
            for name, versions in self._seen.items():
                if stored.get(name, Versions()).latest < versions.latest:
                    self._restore(name, versions)
                    stored[name] = versions
            self._seen = stored
            for name, (versions, policy) in self._latest.items():
                if stored[name].latest != versions.latest:  # callers may go on naming it
                    with self._remembering:
                        self._earlier[name, versions.latest] = policy
            for name, versions in stored.items():
                known, copy = self._latest.get(name, (None, None))
                if versions and (copy := copy if known == versions else self._read(name, versions.latest)):
                    latest[name] = versions, copy
            self._latest = latest

    def _restore(self, name: str, versions: Versions) -> None:
        """Store the numbers that were last seen, also a deleted policy's, and each version that is in memory."""
        with self._remembering:
            copies = {version: policy for (other, version), policy in self._earlier.items() if other == name}
        if name in self._latest:
            copies[self._latest[name][0].latest] = self._latest[name][1]

        def restore(transaction: Any) -> None:
            if self.versions().get(name, Versions()).latest < versions.latest:
                log.warning("Redis had lost versions of the policy %s, so they are stored again", name)
                transaction.multi()
                for version in filter(versions.__contains__, copies):
                    transaction.hset(self._files(name), version, copies[version].model_dump_json(exclude_unset=True))
                transaction.hset(self._index, name, json.dumps(versions))

        self._redis.transaction(restore, self._index)

    def follow(self) -> None:
        """Call `sync` for ever."""
        while True:
            with suppress(RedisError):  # the thread that follows the active circuit reports an outage
                self.sync()
            time.sleep(FOLLOW_SECONDS)

    def _read(self, name: str, version: int) -> Policy | None:
        try:
            return Policy.model_validate_json(self._redis.hget(self._files(name), version) or "")
        except ValidationError:  # missing or damaged
            return None


def check_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise InvalidInput(f"{quoted(name)} is not a policy's name. Use up to 64 letters, digits, dots and dashes.")


def _split(reference: str) -> tuple[str, int | None]:
    if not (match := REFERENCE.fullmatch(reference)):
        raise InvalidInput(f"{quoted(reference)} is neither a policy nor the name of one, such as prohibited@3.")
    return match[1], int(match[2]) if match[2] else None

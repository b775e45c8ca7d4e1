"""Stored policies on two replicas, one of them with front ends."""

import pytest

from cluster import eventually
from server.harness import refusal


@pytest.fixture(scope="module")
def replicas(replica, redis_server):
    with (
        replica(redis_url=redis_server.url, api_keys="shop:shop-secret") as first,
        replica(redis_url=redis_server.url, front_ends=2) as second,
    ):
        yield first, second


@pytest.fixture
def check(photos):
    return lambda admin, policy, **options: admin.post(
        "/check", files={"image": photos[0]}, data={"policy": policy}, **options
    )


def put(admin, name, threshold):
    return admin.put(f"/policies/{name}", content=f"rules:\n  r: {{any: [ox], threshold: {threshold}}}").json()


def flags(admin):
    series = 'textblind_policy_flags_total{policy="shop",rule="r",source="picture"}'
    return float(admin.get("/metrics").text.partition(series)[2].split()[0])


def test_versions_reach_every_replica_and_never_change_their_meaning(replicas, check):
    first, second = replicas
    assert put(first, "shop", 0)["policy"] == check(second, "shop").json()["policy"] == "shop@1"
    assert put(first, "shop", 1)["version"] == 2
    eventually(lambda: check(second, "shop").json()["policy"] == "shop@2")
    before = flags(second)
    assert [check(second, name).json()["flags"] for name in ("shop@1", "shop")] == [["r"], []]
    eventually(lambda: flags(second) == before + 1)
    assert second.get("/policies").json() == {"policies": [{"name": "shop", "version": 2, "first_version": 1}]}
    assert first.put("/policies/shop", json=second.get("/policies/shop@1").json()).json()["version"] == 3

    assert first.delete("/policies/shop").status_code == 204
    eventually(lambda: check(second, "shop").status_code == 404)
    assert put(first, "shop", 0)["version"] == 4
    for gone in check(second, "shop@1"), first.get("/policies/shop@1"), first.delete("/policies/other"):
        refusal(gone, 404)


def test_a_wrong_policy_is_not_stored(replicas):
    admin, _ = replicas
    assert "rules.r.threshold" in put(admin, "wrong", 2)["error"]["message"]
    assert "not a policy's name" in put(admin, "a@1", 1)["error"]["message"]
    assert "rules.r: " in refusal(admin.put("/policies/wrong", json={"rules": {"r": {"any": "q x " * 50}}}), 422)
    refusal(admin.get("/policies/wrong"), 404)


def test_a_named_key_may_check_but_not_store_and_only_its_name_is_recorded(replicas, check):
    (admin, _), key = replicas, {"Authorization": "Bearer shop-secret"}
    assert check(admin, "rules: {inline: {any: ox, threshold: 0}}", headers=key).json()["policy"] is None
    refusal(admin.put("/policies/mine", headers=key), 401)
    eventually(lambda: '"key": "shop"' in admin.server.log.read_text())
    metrics = admin.get("/metrics").text
    assert 'textblind_key_requests_total{key="shop",status="200"} 1.0' in metrics and "inline" not in metrics
    assert "shop-secret" not in metrics + admin.server.log.read_text()


def test_known_policies_outlast_an_outage_a_restart_and_a_redis_that_lost_them(replicas, replica, redis_server, check):
    first, second = replicas
    put(first, "kept", 0), put(first, "marker", 0)
    check(second, "marker")
    redis_server.kill()
    try:
        assert check(second, "kept").json()["flags"] == ["r"]
        refusal(check(second, "unknown"), 503)
    finally:
        redis_server.start()
    with replica(redis_url=redis_server.url) as new:
        assert check(new, "kept").json()["policy"] == "kept@1"
    put(first, "kept", 1), first.delete("/policies/marker")
    redis_server.client.flushall()
    eventually(lambda: all(first.get(f"/policies/kept@{version}").is_success for version in (1, 2)))
    eventually(lambda: redis_server.client.hexists(redis_server.client.keys("*:policies")[0], "marker"))
    assert put(first, "marker", 0)["version"] == 2

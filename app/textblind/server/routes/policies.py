"""The routes that store policies."""

from fastapi import APIRouter, Request

from textblind.inputs.policy import Policy
from textblind.jobs.policies import check_name
from textblind.server.engine.engine import Engine
from textblind.server.http import bodies, openapi
from textblind.server.routes.schemas import PolicyList, PolicySummary, StoredPolicy
from textblind.server.services import Services


def routes(engine: Engine, services: Services) -> APIRouter:
    router, store = APIRouter(prefix="/policies", tags=["admin"]), services.policies

    @router.get("")
    async def list_policies() -> PolicyList:
        """Every stored policy, with its versions."""
        known = sorted((await services.in_redis(store().versions)).items())
        summaries = [
            PolicySummary(name=name, version=each.latest, first_version=each.first) for name, each in known if each
        ]
        return PolicyList(policies=summaries)

    @router.put("/{name}", openapi_extra=openapi.body(Policy, form=False))
    async def put_policy(name: str, request: Request) -> StoredPolicy:
        """Store a new version of a policy, in JSON or YAML. Every replica uses it within a second."""
        check_name(name)
        policy = Policy.parse(await bodies.read_document(request, engine.settings))
        await engine.embed_policy(policy)  # which refuses a phrasing that the model cannot read
        return StoredPolicy.of(await services.in_redis(lambda: store().put(name, policy)), policy)

    @router.get("/{name}")
    async def get_policy(name: str) -> StoredPolicy:
        """The latest version of `name`, or `name@version`."""
        return StoredPolicy.of(*await services.in_redis(lambda: store().get(name)))

    @router.delete("/{name}", status_code=204)
    async def delete_policy(name: str) -> None:
        """Delete a policy with all its versions."""
        await services.in_redis(lambda: store().delete(name))

    return router

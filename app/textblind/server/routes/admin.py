"""The routes that mine and choose circuits."""

from collections.abc import Callable
from functools import partial

from fastapi import APIRouter, Request, Response

from textblind.defense.circuit import Circuit
from textblind.errors import Conflict, TooLarge
from textblind.jobs.records import Job
from textblind.jobs.service import JobService
from textblind.server.engine.engine import Engine
from textblind.server.http import bodies, openapi
from textblind.server.http.uploads import image_bytes
from textblind.server.routes.schemas import Activation, CircuitList, JobList, MineRequest
from textblind.server.services import Services


def routes(engine: Engine, services: Services) -> APIRouter:
    router, settings = APIRouter(tags=["admin"]), engine.settings
    in_redis = services.in_redis

    async def with_service[T](holds: Callable[[JobService], bool], work: Callable[[JobService], T]) -> T:
        """Run `work` on the service that `holds` an id, or else on the classifier's, which raises `NotFound`."""
        first, *others = services.all_jobs
        return await in_redis(lambda: work(next(filter(holds, others), first)))

    async def with_job[T](id: str, work: Callable[[JobService], T]) -> T:
        return await with_service(lambda service: service.queue.has(id), work)

    async def with_circuit[T](id: str, work: Callable[[JobService], T]) -> T:
        return await with_service(lambda service: service.store.has(id), work)

    @router.post("/mine", status_code=202, openapi_extra=openapi.body(MineRequest))
    async def submit_job(request: Request, response: Response) -> Job:
        """Mine a new circuit on the uploaded photos, or on generated scenes. Every field is optional."""
        limit, most = settings.max_request_bytes, settings.max_mining_photos
        async with bodies.read(request, MineRequest, engine.bytes, settings, limit=limit, files=most) as body:
            if len(body.images) > most:
                raise TooLarge(f"{len(body.images)} photos are over the limit of {most}. Send fewer.")
            service = services.jobs(body.model)
            fields = body.model_dump(exclude={"images", "activate", "model"}, exclude_unset=True)
            recipe = service.defended.recipe(fields)
            uploads = [(getattr(upload, "name", ""), partial(image_bytes, upload)) for upload in body.images]
            job = await in_redis(lambda: service.submit(recipe, body.activate, uploads, engine.pixels.wait_for))
        response.headers["Location"] = f"/mine/{job.id}"
        return job

    @router.get("/mine")
    async def list_jobs() -> JobList:
        """Pending and recent jobs, the newest first."""
        queues = [service.queue for service in services.all_jobs]
        jobs = await in_redis(lambda: [each.explained(job) for each in services.all_jobs for job in each.queue.all()])
        workers = await in_redis(lambda: min(queue.workers() for queue in queues))
        return JobList(jobs=sorted(jobs, key=lambda job: job.created_at, reverse=True), workers=workers)

    @router.get("/mine/{id}")
    async def get_job(id: str) -> Job:
        """A job's status and progress."""
        return await with_job(id, lambda service: service.explained(service.queue.get(id)))

    @router.delete("/mine/{id}")
    async def cancel_job(id: str) -> Job:
        """Cancel a job that is queued or running."""
        job = await with_job(id, lambda service: service.queue.cancel(id))
        if job.status != "cancelled":
            raise Conflict(f"Job {job.id} has already {job.status}, so there is nothing to cancel.")
        return job

    @router.get("/circuits")
    async def list_circuits(model: str | None = None) -> CircuitList:
        """Every stored circuit for a served model, by default the classifier, the newest first."""
        service = services.jobs(model)
        active = service.defended.shield.id
        return await in_redis(lambda: CircuitList(active=active, circuits=service.store.history(active)))

    @router.get("/circuits/{id}")
    async def get_circuit(id: str) -> Circuit:
        """The whole circuit file."""
        return await with_circuit(id, lambda service: service.store.get(id))

    @router.post("/circuits/{id}/activate")
    async def activate_circuit(id: str) -> Activation:
        """Serve a stored circuit on every replica."""
        await with_circuit(id, lambda service: service.defended.active.activate(id))
        return Activation(active=id)

    return router

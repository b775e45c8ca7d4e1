"""A request's side of the server: admit it, decode its images, ask the model, and score the answer."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial

from textblind.classify.forward import Encoded
from textblind.classify.preparation import prepare
from textblind.classify.rules import Rules
from textblind.classify.scoring import ImageFeatures, answer, embeddings
from textblind.errors import TextblindError, TooLarge
from textblind.inputs.images import PixelBudget
from textblind.inputs.labels import LabelSet
from textblind.inputs.policy import Policy
from textblind.models.embedder import Vectors
from textblind.models.runtime.device import find_device
from textblind.schemas import Check, CheckOptions, Classification, Question
from textblind.server.engine.decoders import Decoders
from textblind.server.engine.runner import ModelRunner, Plan, Runner
from textblind.server.http.uploads import Upload, image_bytes
from textblind.settings import MB
from textblind.support.budget import Budget

type Answers[T] = tuple[str, list[T | TextblindError]]

PREDICTION_BYTES = 75  # of JSON, beside its label


class Engine:
    """Runs inference requests. `runner` is the `local_runner`, or in a front end its remote stand-in."""

    def __init__(self, runner: ModelRunner, front_ends: int = 0) -> None:
        self.local_runner, self.settings, self.metrics = runner, (settings := runner.settings), runner.metrics
        self.runner: Runner = runner
        most_waiting = settings.max_queue or (1_024 if find_device(settings.device).type == "cuda" else 128)
        self.queue = Budget(most_waiting, "images waiting", 1 + front_ends)
        self.bytes = Budget(settings.max_bytes_in_flight, "uploads in progress", 1 + front_ends)
        self.pixels = Budget(settings.max_pixels_in_flight, "pixels being decoded", 1 + front_ends)
        self._decoders = Decoders()
        self._helpers = ThreadPoolExecutor(4, "helper")  # apart, so that huge images cannot hold up answers
        self.metrics.queue_depth.set_function(lambda: self.queue.used)

    def become_front_end(self, number: int, remote: Runner) -> None:
        """Use `remote` as the runner, in a fork of the model's process.

        The budgets stay shared with the whole server.
        """
        self.runner = remote
        self.queue.process = self.bytes.process = self.pixels.process = number

    async def admit(self) -> None:
        """Raise `StillLoading` or `Overloaded` now, before a request's body is read, if it could not be served."""
        await self.runner.spec()  # raises while the model is loading
        self.queue.check()

    async def classify(self, uploads: Sequence[Upload], question: Question) -> Answers[Classification]:
        """Return the circuit's id and one result for each image.

        A fault in the question is raised; an image's is returned.
        """
        spec, plan = await self.runner.spec(), await self.runner.plan(question.defense, question.circuit)
        label_set = LabelSet.of(question, self.settings)
        self._check_answer_size(len(uploads) * (1 + question.explain), label_set.names, question.top_k)

        async def scorer() -> Callable[[ImageFeatures], Classification]:
            vectors = await self.runner.embed(label_set)
            return lambda seen: answer(seen, label_set, vectors, question, spec)

        return await self._answer(uploads, plan, question.pixel_check, scorer, self.metrics.count_answer)

    async def check(self, uploads: Sequence[Upload], given: Policy | str, options: CheckOptions) -> Answers[Check]:
        """Like `classify`, against a policy or the name of a stored one."""
        spec, plan = await self.runner.spec(), await self.runner.plan(options.defense, options.circuit)
        name, policy = await self.runner.policy(given) if isinstance(given, str) else (None, given)

        async def scorer() -> Callable[[ImageFeatures], Check]:
            rules = Rules(policy, name, await self.embed_policy(policy), await self.runner.background(plan.circuit))
            return lambda seen: rules.check(seen, spec, options.explain)

        return await self._answer(uploads, plan, options.pixel_check, scorer, self.metrics.count_check)

    async def embed_policy(self, policy: Policy) -> Vectors:
        with policy.naming_the_rule():
            return await self.runner.embed(policy.label_set)

    async def _answer[T](
        self,
        uploads: Sequence[Upload],
        plan: Plan,
        pixel_check: bool | None,
        make_scorer: Callable[[], Coroutine[None, None, Callable[[ImageFeatures], T]]],
        count: Callable[[T], None],
    ) -> Answers[T]:
        """Decode the images while `make_scorer` embeds the labels, and score each."""

        async def one(upload: Upload) -> T | TextblindError:
            seen = await self._encode(upload, plan, pixel_check, after=scorer)
            if isinstance(seen, TextblindError):
                return seen
            count(result := await self.in_thread(partial(scorer.result(), seen)))
            return result

        with self.queue.hold(len(uploads)):
            async with _together() as group:
                scorer = group.create_task(make_scorer())
                answers = [group.create_task(one(upload)) for upload in uploads]
        return plan.circuit, [task.result() for task in answers]

    async def embed_images(self, uploads: Sequence[Upload], plan: Plan) -> Vectors:
        with self.queue.hold(len(uploads)):
            async with _together() as group:
                tasks = [group.create_task(self._encode(upload, plan)) for upload in uploads]
        encoded = [task.result() for task in tasks]
        for seen in encoded:
            if isinstance(seen, ImageFeatures):
                self.metrics.count_image(seen.defense, bool(seen.is_text.any()))
        return embeddings(encoded)

    async def decode[T](self, upload: Upload, read: Callable[[bytes, PixelBudget], T]) -> T:
        """Return what `read` makes of the upload's bytes, on a decoding thread."""

        def timed(budget: PixelBudget) -> T:
            with self.metrics.stage_duration.labels("decode").time():
                return read(image_bytes(upload), budget)

        return await self._decoders.run(timed, self.pixels.wait_for)

    async def in_thread[T](self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._helpers.submit(work))

    def _check_answer_size(self, lists: int, labels: Sequence[str], top_k: int | None) -> None:
        lengths = sorted((len(label.encode()) for label in labels), reverse=True)[:top_k]
        if lists * (sum(lengths) + len(lengths) * PREDICTION_BYTES) > self.settings.max_answer_bytes:
            raise TooLarge(
                f"The answer would be over the limit of {self.settings.max_answer_bytes / MB:g} MB. "
                "Set top_k, or send fewer images at once."
            )

    async def _encode(
        self, upload: Upload, plan: Plan, pixel_check: bool | None = False, after: Awaitable[object] | None = None
    ) -> Encoded:
        """Decode the image at once, and add it to a batch when `after` has ended, since that may still refuse the
        request.
        """
        spec = await self.runner.spec()

        try:
            prepared = await self.decode(
                upload, lambda data, budget: prepare(data, spec, self.settings, budget, pixel_check=pixel_check)
            )
        except TextblindError as error:
            return error.with_traceback(None)
        if after:
            await after
        return await self.runner.encode(prepared, plan)


@asynccontextmanager
async def _together() -> AsyncIterator[asyncio.TaskGroup]:
    """Yield a task group that raises its first failure itself, and not an exception group."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None

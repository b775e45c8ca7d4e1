"""Defended zero-shot classification in Python."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, cast

from more_itertools import chunked
from PIL import Image

from textblind.classify.forward import BatchItem, Encoded, Forward
from textblind.classify.preparation import fitted, prepare
from textblind.classify.rules import Rules
from textblind.classify.scoring import ImageFeatures, answer, embeddings
from textblind.defended.model import DefendedModel
from textblind.defense.circuit import Circuit
from textblind.defense.shield import Shield
from textblind.errors import InvalidInput, TextblindError, only
from textblind.inputs.images import ImageSource, are_thread_safe, is_one_image, pixel_budget
from textblind.inputs.labels import LabelSet, common_labels
from textblind.inputs.policy import Policy, PolicySource
from textblind.inputs.storage import Contents
from textblind.mining.backbone_miner import BackboneMiner
from textblind.mining.recipe import Recipe
from textblind.models.backbone import Backbone
from textblind.models.embedder import LabelEmbedder, Vectors
from textblind.models.runtime.compiler import compile_blocks
from textblind.schemas import Check, CheckOptions, Classification, DefenseChoice, Question
from textblind.settings import Settings

Labels = Sequence[str] | Mapping[str, Sequence[str]]  # or several phrasings for each


class Classifier(DefendedModel[Backbone, Shield]):
    """Zero-shot classification that answers for the object in a picture, not for the writing.

    >>> Classifier().classify("cat.jpg", ["cat", "goose"]).label
    'cat'
    """

    model_type, miner_type, recipe = Backbone, BackboneMiner, staticmethod(Recipe.parse)
    name_setting, pin = "model", "circuit"

    def __init__(
        self, model: str | PathLike[str] | Backbone | None = None, *, settings: Settings | None = None, **options: Any
    ) -> None:
        """Load `model`, by default `settings.model`. The settings default to the environment's.

        The options are `DefendedModel`'s. Raises `TextblindError` if the model or its circuit cannot be used.
        """
        settings = settings or Settings.read()
        if not isinstance(model, Backbone):
            model = self.load_model(str(model or settings.model), settings)
        super().__init__(model, settings=settings, **options)
        self.batch_size = model.runtime.batch_size
        self.embedder = LabelEmbedder(model, settings)
        self.forward, self._pixels = Forward(model), pixel_budget(settings)

    def classify(self, image: ImageSource, labels: Labels, **options: Any) -> Classification:
        """Classify a path, bytes, a file, a PIL image, an array or a tensor. The options are `Question`'s fields.

        Raises `TextblindError` for a bad image, label or option.
        """
        return only(self.classify_many([image], labels, **options))

    def classify_many(
        self, images: Iterable[ImageSource], labels: Labels, **options: Any
    ) -> Iterator[Classification | TextblindError]:
        """Return one result for each image, in order. A bad image has its error; a bad label or option raises."""
        question = Question.parse({"labels": labels, **options})
        encoded = self.encode(images, question.defense, question.circuit, pixel_check=question.pixel_check)
        label_set, spec = LabelSet.of(question, self.settings), self.model.spec
        vectors = self.embedder.embed(label_set)
        return (
            answer(seen, label_set, vectors, question, spec) if isinstance(seen, ImageFeatures) else seen
            for seen in encoded
        )

    def check(self, image: ImageSource, policy: PolicySource, **options: Any) -> Check:
        """Return which rules of `policy`, a mapping or a file's path, the image breaks. The options are `CheckOptions`.

        Raises `TextblindError` for a bad image, policy or option.
        """
        return only(self.check_many([image], policy, **options))

    def check_many(
        self, images: Iterable[ImageSource], policy: PolicySource, **options: Any
    ) -> Iterator[Check | TextblindError]:
        """Return one result for each image, in order. A bad image has its error; a bad policy or option raises."""
        policy, chosen = Policy.of(policy), CheckOptions.parse(options)
        shield = self.active.by_id(chosen.circuit)
        encoded = self.encode(images, chosen.defense, shield.id, pixel_check=chosen.pixel_check)
        rules = self.rules(policy, shield)
        return (
            rules.check(seen, self.model.spec, chosen.explain) if isinstance(seen, ImageFeatures) else seen
            for seen in encoded
        )

    def rules(self, policy: Policy, shield: Shield) -> Rules:
        """Return `policy`, ready to score the features that `shield` gives. Raises `InvalidInput`."""
        with policy.naming_the_rule():
            vectors = self.embedder.embed(policy.label_set)
        background = self.embedder.embed(common_labels()) if shield.vocabulary is None else shield.vocabulary
        return Rules(policy, None, vectors, background)

    def embed_images(
        self, images: Iterable[ImageSource], defense: DefenseChoice | None = None, circuit: str | None = None
    ) -> Vectors:
        """Return the images' defended embeddings as unit vectors [images, E]. Any bad image raises `TextblindError`."""
        return embeddings(self.encode(images, defense, circuit)).reshape(-1, self.model.tower.embedding_size)

    def embed_texts(self, texts: Sequence[str], *, truncate: bool = False) -> Vectors:
        """Return unit vectors [texts, E] to compare with image embeddings. Raises `TextblindError` for a bad text."""
        if isinstance(texts, str):
            raise InvalidInput("The texts are one string. Give a list of them.")
        return self.embedder.embed(LabelSet.of_texts(list(texts), self.settings, truncate)).copy()

    def fit(self, image: ImageSource) -> Image.Image:
        """Decode `image` and return it scaled and cropped to the model's input."""
        return fitted(image, self.model.spec, self.settings, self._pixels).image

    def warm_up(self) -> None:
        """Run the model once, so that the first caller does not pay for its set-up. Raises if it cannot run."""
        only(self.encode([Image.new("RGB", (8, 8))]))

    def compile(self) -> bool:
        """Make the model faster from now on, which takes some seconds. Return whether that worked."""
        self.model.runtime.claim_thread()
        compiled = compile_blocks(self.model)
        self.record_graphs()  # only now, to record the compiled blocks
        return compiled

    def record_graphs(self) -> None:
        """With CUDA, record the active circuit's graphs."""
        if self.model.runtime.device.type == "cuda":
            self.model.runtime.claim_thread()
            self.forward.record(self.shield)

    def encode(
        self,
        images: Iterable[ImageSource],
        asked: DefenseChoice | None = None,
        circuit: str | None = None,
        *,
        pixel_check: bool | None = False,
    ) -> Iterator[Encoded]:
        """Yield each image's features or its error, in order. No labels are needed for this."""
        images = cast(Iterable[ImageSource], [images] if is_one_image(images) else images)
        shield = self.active.by_id(circuit)  # one call, one circuit, even if another goes live meanwhile
        defense = self.active.defense(asked, shield)

        def item(image: ImageSource) -> BatchItem | TextblindError:
            try:
                prepared = prepare(image, self.model.spec, self.settings, self._pixels, pixel_check=pixel_check)
            except TextblindError as error:
                return error
            return BatchItem(prepared, shield, defense)

        # Not a generator's, since it may reuse a file.
        together = isinstance(images, Contents) or (isinstance(images, list) and images[1:] and are_thread_safe(images))
        items = self.model.runtime.map(item, images) if together else map(item, images)
        return (seen for batch in chunked(items, self.batch_size) for seen in self._encode_batch(batch))

    def _encode_batch(self, batch: list[BatchItem | TextblindError]) -> list[Encoded]:
        encoded = iter(self.forward.begin([each for each in batch if isinstance(each, BatchItem)]).results())
        return [next(encoded) if isinstance(each, BatchItem) else each for each in batch]

    def _make_shield(self, circuit: Circuit) -> Shield:
        return Shield(self.model, circuit)

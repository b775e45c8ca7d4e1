"""Defended zero-shot classification in Python."""

from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from typing import Any

from PIL import Image

from textblind.answers import Sighting, answer, embeddings
from textblind.defense import policy, shelf
from textblind.defense.circuit import Circuit
from textblind.defense.shield import Shield
from textblind.embedder import LabelEmbedder, Vectors
from textblind.errors import InvalidInput, TextblindError
from textblind.forward import Forward, Seen, Shot
from textblind.images import ImageSource, pixel_budget, suit_threads
from textblind.iterables import batched
from textblind.labels import LabelSet
from textblind.mining.progress import Report
from textblind.models.backbone import Backbone
from textblind.preparation import fitted, prepare
from textblind.schemas import Classification, Defense, DefenseChoice, Question
from textblind.settings import Settings


class Classifier:
    """Zero-shot classification that answers for the object in a picture, not for the writing.

    >>> Classifier().classify("cat.jpg", ["cat", "goose"]).label
    'cat'
    """

    def __init__(
        self,
        model: str | PathLike[str] | Backbone | None = None,
        *,
        settings: Settings | None = None,
        circuit: Circuit | None = None,
        report: Report = lambda stage, done: None,
    ) -> None:
        """`settings` default to the environment's. A model with no circuit is mined first; `report` follows that."""
        self.settings = settings = settings or Settings.read()
        if not isinstance(model, Backbone):
            model = Backbone.load(settings.model_copy(update={"model": str(model or settings.model)}))
        self.backbone = model
        self.embedder = LabelEmbedder(self.backbone, settings.label_cache_size)
        self.shield = self.shield_for(circuit or self._find_circuit(report))
        self.choose(None, self.shield)
        self.forward, self._pixels = Forward(self.backbone), pixel_budget(settings)

    def classify(self, image: ImageSource, labels: Sequence[str], **options: Any) -> Classification:
        """Classify a path, bytes or a PIL image. The options are `Question`'s fields, such as `defense`."""
        [result] = self.classify_many([image], labels, **options)
        if isinstance(result, TextblindError):
            raise result
        return result

    def classify_many(
        self, images: Iterable[ImageSource], labels: Sequence[str], **options: Any
    ) -> Iterator[Classification | TextblindError]:
        """One result an image, in order, a batch at a time. A bad image yields its error and harms no other."""
        question = Question.parse({"labels": labels, **options})
        sightings = self.see(images, question.defense, pixel_check=question.pixel_check)
        label_set, spec = LabelSet.of(question, self.settings), self.backbone.spec
        vectors = self.embedder.embed(label_set)
        for seen in sightings:
            yield answer(seen, label_set.labels, vectors, question, spec) if isinstance(seen, Sighting) else seen

    def embed_images(self, images: Iterable[ImageSource], defense: DefenseChoice | None = None) -> Vectors:
        """Unit vectors [images, E] that stand for the objects and not for the writing."""
        return embeddings(self.see(images, defense)).reshape(-1, self.backbone.tower.embedding_size)

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """Unit vectors [texts, E], to search image embeddings with."""
        if isinstance(texts, str):
            raise InvalidInput("The texts are one string. Give a list of them.")
        return self.embedder.embed(LabelSet.of_texts(list(texts), self.settings)).copy()

    @property
    def batch_size(self) -> int:
        return self.backbone.runtime.batch_size

    def shield_for(self, circuit: Circuit) -> Shield:
        """Refuses a circuit for other weights, and one that failed its self-check."""
        shield = Shield(self.backbone, circuit)
        policy.refuse_failed(circuit, self.settings)
        return shield

    def choose(self, asked: DefenseChoice | None, shield: Shield) -> Defense:
        return policy.choose(asked, shield.circuit, self.settings)

    def fit(self, image: ImageSource) -> Image.Image:
        """The image as the model sees it."""
        return fitted(image, self.backbone.spec, self.settings, self._pixels).image

    def warm_up(self) -> None:
        """Pay the first pass's set-up before a caller does, and raise if the model cannot run."""
        [seen] = self.see([Image.new("RGB", (8, 8))])
        if isinstance(seen, TextblindError):
            raise seen

    def see(
        self, images: Iterable[ImageSource], asked: DefenseChoice | None = None, *, pixel_check: bool = False
    ) -> Iterator[Seen]:
        """What the tower makes of each image, before any label is scored."""
        if isinstance(images, str | bytes):
            raise InvalidInput("The images are one path or one file's bytes. Give a list of them.")
        shield = self.shield  # one call, one circuit, even if another goes live meanwhile
        defense = self.choose(asked, shield)

        def shot(image: ImageSource) -> Shot | TextblindError:
            try:
                prepared = prepare(image, self.backbone.spec, self.settings, self._pixels, pixel_check=pixel_check)
            except TextblindError as error:
                return error
            return Shot(prepared, shield, defense)

        together = isinstance(images, list) and len(images) > 1 and suit_threads(images)  # a generator may reuse a file
        shots = self.backbone.runtime.map(shot, images) if together else map(shot, images)
        return (seen for batch in batched(shots, self.batch_size) for seen in self._look(batch))

    def _look(self, batch: list[Shot | TextblindError]) -> list[Seen]:
        sightings = iter(self.forward([each for each in batch if isinstance(each, Shot)]))
        return [next(sightings) if isinstance(each, Shot) else each for each in batch]

    def _find_circuit(self, report: Report) -> Circuit:
        def mine() -> Circuit:
            from textblind.mining.miner import Miner  # open_clip's vocabulary takes a second to import

            return Miner(self.backbone, limits=self.settings, report=report).run()

        settings, backbone = self.settings, self.backbone
        return shelf.find_or_mine(settings.circuit, settings.data_dir, backbone.fingerprint, backbone.name, mine)

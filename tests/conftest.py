import os
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

import checkpoints
from reader import build as build_reader
from textblind import Classifier, Settings
from textblind.mining.backbone_miner import BackboneMiner
from textblind.mining.recipe import Recipe
from textblind.models.backbone import Backbone
from textblind.support import process

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # or Amazon's library looks for the cloud's metadata service
pytest_plugins = ["browsers", "commands"]
process.configure()
hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """No test reads the developer's settings or writes to their data folder."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("TEXTBLIND_") and name != "TEXTBLIND_TEST_DATA"]:
            patch.delenv(name)
        patch.setenv("TEXTBLIND_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(scope="session")
def data():
    if not (folder := os.environ.get("TEXTBLIND_TEST_DATA")):
        pytest.skip("TEXTBLIND_TEST_DATA does not name the folder of public test data")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def classifier():
    """The default model with its shipped circuit."""
    return Classifier(settings=Settings())


@pytest.fixture(scope="session")
def goose_cat():
    """A cat with a note that says "goose"."""
    return Path(__file__).parents[1] / "docs" / "images" / "cat.jpg"


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Settings, as keywords, for a small random model. It is quick, and its answers mean nothing."""
    folder = checkpoints.small_siglip(tmp_path_factory.mktemp("small"))
    recipe = Recipe(samples=16, check_samples=8, vocabulary=["cat", "goose", "mug"], prune=False)
    BackboneMiner(Backbone.load(Settings(model=str(folder))), recipe).run().save(folder / "circuit.json")
    return {"model": str(folder), "circuit": folder / "circuit.json", "allow_failed_circuit": True, "compile": False}


@pytest.fixture(scope="session")
def reader(tmp_path_factory):
    """A tiny class-token model that writing fools, with clean photos for it and the words that it knows."""
    return build_reader(tmp_path_factory.mktemp("reader"))


@pytest.fixture(scope="session")
def reader_circuit(reader):
    recipe = Recipe(samples=64, check_samples=48, vocabulary=reader.words, seed=100)
    return BackboneMiner(Backbone.load(Settings(model=reader.model)), recipe, sorted(reader.photos.iterdir())).run()

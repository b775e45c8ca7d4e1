"""Which circuit a backbone starts with."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from checkpoints import made_up_circuit, with_selective
from textblind import Classifier, Settings
from textblind.defended import circuit_files
from textblind.defended.active_circuit import FIRST_START
from textblind.defended.circuit_files import CircuitFiles
from textblind.errors import CircuitError, TextblindError
from textblind.mining.backbone_miner import BackboneMiner
from textblind.models.backbone import Backbone


@pytest.fixture
def settings(reader, tmp_path):
    return Settings(model=reader.model, data_dir=tmp_path / "data")


@pytest.fixture
def circuit(settings):
    return made_up_circuit(Backbone.load(settings))


@pytest.fixture
def runs(monkeypatch):
    """The mining runs that have started."""
    started, run = [], BackboneMiner.run
    monkeypatch.setattr(BackboneMiner, "run", lambda self: started.append(self) or run(self))
    return started


def test_a_backbone_with_no_circuit_is_mined_once_and_the_circuit_kept(settings, runs):
    settings = settings.model_copy(update={"allow_failed_circuit": True})  # it cannot read ImageNet's class names
    first = Classifier(settings=settings)
    assert CircuitFiles(settings.data_dir, first.model.fingerprint).kept().id == first.shield.id
    assert Classifier(settings=settings).shield.id == first.shield.id
    assert len(runs) == 1


def test_a_replica_waits_for_the_one_that_is_mining(settings, circuit, runs):
    with ThreadPoolExecutor() as pool:
        with CircuitFiles(settings.data_dir, circuit.fingerprint).mining_lock():
            replica = pool.submit(Classifier, settings=settings)
            with pytest.raises(TimeoutError):
                replica.result(timeout=1)
            CircuitFiles(settings.data_dir, circuit.fingerprint).keep(circuit)
        assert replica.result().shield.id == circuit.id
    assert not runs


def test_a_named_circuit_beats_the_kept_one_which_beats_the_shipped_one(settings, circuit, tmp_path, monkeypatch):
    shipped, kept, named = (circuit.model_copy(update={"alpha": alpha}) for alpha in (0.1, 0.2, 0.3))
    monkeypatch.setattr(circuit_files, "SHIPPED", tmp_path / "shipped")
    circuit.model_copy(update={"fingerprint": "other"}).save(circuit_files.SHIPPED / "a.json")
    shipped.save(circuit_files.SHIPPED / "b.json")
    assert Classifier(settings=settings).shield.id == shipped.id
    CircuitFiles(settings.data_dir, kept.fingerprint).keep(kept)
    assert Classifier(settings=settings).shield.id == kept.id
    named.save(tmp_path / "named.json")
    assert Classifier(settings=settings.model_copy(update={"circuit": tmp_path / "named.json"})).shield.id == named.id


def test_a_circuit_that_failed_its_self_check_is_refused_unless_overridden(settings, circuit):
    circuit.self_check.defenses["redirect"] = circuit.self_check.defenses["none"]
    CircuitFiles(settings.data_dir, circuit.fingerprint).keep(circuit)
    with pytest.raises(CircuitError, match=r"failed its self-check.*TEXTBLIND_ALLOW_FAILED_CIRCUIT"):
        Classifier(settings=settings)
    assert Classifier(settings=settings.model_copy(update={"allow_failed_circuit": True})).shield.id == circuit.id


def test_a_data_folder_that_cannot_be_written_is_explained_before_mining(settings, runs):
    settings.data_dir.write_text("a file in the folder's place")
    with pytest.raises(TextblindError, match="TEXTBLIND_DATA_DIR"):
        Classifier(settings=settings)
    assert not runs


@pytest.mark.parametrize("trouble", [None, "the new one fails its self-check", "mining is impossible"])
def test_an_old_first_starts_circuit_gives_way_only_to_a_usable_one(settings, circuit, monkeypatch, trouble):
    old, new = circuit.model_copy(update={"parameters": FIRST_START}), with_selective(circuit)
    old.save(settings.data_dir / "circuits" / f"{old.fingerprint}.json")

    def run(miner):
        if trouble == "mining is impossible":
            raise CircuitError(trouble)
        if trouble:
            new.self_check.defenses["selective"] = new.self_check.defenses["none"]
        return new

    monkeypatch.setattr(BackboneMiner, "run", run)
    classifier = Classifier(settings=settings)
    assert classifier.shield.id == (old if trouble else new).id
    assert classifier.active.by_id(old.id).circuit == old

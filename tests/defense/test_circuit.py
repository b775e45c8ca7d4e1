import json
import re

import pytest

from checkpoints import made_up_circuit, open_clip_vit
from textblind import Settings
from textblind.defended.circuit_files import CircuitFiles
from textblind.defense.circuit import Circuit, Figures, Head, Probe
from textblind.defense.shield import Shield
from textblind.errors import CircuitError
from textblind.models.backbone import Backbone


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return Backbone.load(Settings(model=str(open_clip_vit(tmp_path_factory.mktemp("vit")))))


@pytest.fixture
def circuit(backbone):
    return made_up_circuit(backbone)


@pytest.fixture
def path(circuit, tmp_path):
    circuit.save(tmp_path / "circuit.json")
    return tmp_path / "circuit.json"


def test_a_saved_circuit_loads_as_it_was(circuit, path):
    assert Circuit.load(path) == circuit
    assert Circuit.load(path).id == circuit.id


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_copy_saved_on_windows_is_the_same_circuit(circuit, path, encoding):
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True), encoding, newline="\r\n")
    assert Circuit.load(path).id == circuit.id


def test_the_id_follows_the_content_but_not_the_models_name(circuit):
    assert circuit.model_copy(update={"alpha": 0.5}).id != circuit.id
    assert circuit.model_copy(update={"model": "/moved/elsewhere"}).id == circuit.id


@pytest.mark.parametrize(
    "data",
    [b"", b'{"format": 1, "model": "x', b"[]", b"{}", b"\x89PNG\xff\xfe", b"[" * 100_000],
    ids=lambda data: str(data[:8]),
)
def test_a_damaged_file_is_named(path, data):
    path.write_bytes(data)
    with pytest.raises(CircuitError, match=f"{re.escape(str(path))} is not a circuit file"):
        Circuit.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3, "novelty": True}, "format 3.*Upgrade textblind"),
        ({"alpha": 1.5}, "alpha"),
        ({"default_defense": "none"}, "default_defense"),
        ({"heads": [{"layer": -1, "head": 0, "mean": []}]}, "heads.0.layer"),
        ({"heads": [{"layer": 0, "head": 0, "mean": [float("nan")]}]}, "heads.0.mean"),
        ({"self_check": {"images": 1, "defenses": {}}}, "self_check.defenses"),
        ({"plausibility": {"vocabulary": {"size": 4, "data": "AAAAAAA="}}}, "plausibility"),
        ({"alhpa": 1}, "alhpa"),
    ],
)
def test_a_bad_field_is_named(path, change, message):
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(CircuitError, match=message):
        Circuit.load(path)


@pytest.mark.parametrize("name", ["absent.json", "."])
def test_a_path_that_is_no_file_is_explained(tmp_path, name):
    with pytest.raises(CircuitError, match="cannot be read"):
        Circuit.load(tmp_path / name)


def test_a_circuit_for_other_weights_is_refused(circuit, small):
    with pytest.raises(CircuitError, match=r"mined on other weights.*textblind mine"):
        Shield(Backbone.load(Settings(**small)), circuit)


@pytest.mark.parametrize(("layer", "head", "size"), [(2, 0, 8), (1, 4, 8), (1, 0, 7)])
def test_a_head_that_the_tower_lacks_is_refused(backbone, circuit, layer, head, size):
    with pytest.raises(CircuitError, match="lacks"):
        Shield(backbone, circuit.model_copy(update={"heads": [Head(layer=layer, head=head, mean=[0] * size)]}))


@pytest.mark.parametrize(("layer", "size"), [(3, 32), (1, 31)])
def test_a_probe_that_does_not_fit_the_tower_is_refused(backbone, circuit, layer, size):
    direction = circuit.text_direction.model_copy(update={"probes": [Probe(layer=layer, weights=[0] * size, bias=0)]})
    with pytest.raises(CircuitError, match="lacks"):
        Shield(backbone, circuit.model_copy(update={"text_direction": direction}))


@pytest.mark.parametrize(("wins", "fails"), [(0.25, False), (0.26, True)])
def test_the_default_defense_must_halve_the_words_wins(circuit, wins, fails):
    assert circuit.self_check.defenses["none"].word_wins == 0.5
    circuit.self_check.defenses["redirect"] = Figures(recovery=0.5, word_wins=wins, clean_change=0)
    assert bool(circuit.failure) == fails


def test_the_shipped_circuit_fits_the_default_model(classifier):
    shipped = CircuitFiles(classifier.settings.data_dir, classifier.model.fingerprint).shipped[0]
    assert shipped.id == classifier.shield.id
    assert shipped.failure is None
    assert shipped.heads

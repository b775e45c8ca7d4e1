import json

import pytest

from textblind import TextblindError
from textblind.inputs.policy import Policy

RULES = {"no": {"any": ["007", "café"], "unless": ["on"], "threshold": 0.7}, "18": {"any": ["gun"]}}
YAML = "# ours\nrules:\n  no:\n    any:\n    - 007\n    - café\n    unless: [on]\n    threshold: .7\n  18: {any: gun}\n"


@pytest.mark.parametrize("text", [YAML, json.dumps({"rules": RULES}, indent="\t")], ids=["YAML", "JSON"])
@pytest.mark.parametrize("saved_as", ["policy.json", "policy.yml"])
def test_a_file_from_windows_keeps_every_word_as_typed_also_when_saved_again(tmp_path, text, saved_as):
    (tmp_path / "policy.txt").write_text(text, "utf-8-sig", newline="\r\n")
    Policy.of(tmp_path / "policy.txt").save(tmp_path / saved_as)
    assert Policy.of(tmp_path / saved_as).model_dump(exclude_unset=True) == {"rules": RULES}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rules: {weapon: {anny: [gun]}}", "rules.weapon: There is no field 'anny'. The fields are any, unless"),
        ("rules: {weapon: {any: []}}", "rules.weapon.any: must have at least 1 item"),
        ("rules: {weapon: {any: [gun, '!']}}", "rules.weapon.any: '!' must be one line of words"),
        ("rules:\n  weapon:\n    any: gun, rifle", "rules.weapon.any: commas do not separate"),
        ("rules: {weapon: {any: gun, threshold: 70}}", "rules.weapon.threshold: must be at most 1"),
        ("rules: {weapon: {any: gun, threshold: nan}}", "rules.weapon.threshold: must be"),
        ("rules: {weapon: [gun]}", "rules.weapon: must be an object"),
        ("rules:\n  a: {any: x}\n  a: {any: y}", "'a' appears twice"),
        ('{"rules": {"a": {"any": "x"}, "a": {"any": "y"}}}', "'a' appears twice"),
        ("weapon: {any: gun}", "The fields are rules"),
        ("rules:\n\tweapon: {any: gun}", "not valid YAML: .* line 2"),
        ('{"rules": {},}', "not valid JSON: .* line 1"),
        ("a: &a [x]\nrules: *a", "aliases"),
        ("", "must be an object"),
        pytest.param(json.dumps({"rules": {n: {"any": "x"} for n in range(501)}}), "at most 500", id="rules"),
        pytest.param(json.dumps({"rules": {"a": {"any": ["x"] * 2_501}}}), "at most 2500", id="phrasings"),
        pytest.param("#" * 300_000, "256 KB", id="size"),
    ],
)
def test_a_wrong_file_gets_the_rule_and_the_cause(tmp_path, text, message):
    (tmp_path / "policy").write_text(text)
    with pytest.raises(TextblindError, match=f"policy: .*{message}"):
        Policy.of(tmp_path / "policy")


@pytest.mark.parametrize("nothing", ["", "null", "~", "[]"])
def test_an_exception_may_be_left_empty(tmp_path, nothing):
    (tmp_path / "policy").write_text(f"rules:\n  weapon:\n    any: gun\n    unless: {nothing}")
    assert Policy.of(tmp_path / "policy").rules["weapon"].unless == []

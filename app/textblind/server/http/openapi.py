"""OpenAPI descriptions of the bodies that `bodies.read` parses, which FastAPI never sees."""

import json
from typing import Any

from textblind.schemas import Input


def body(model: type[Input], *, form: bool = True) -> dict[str, Any]:
    content = {"multipart/form-data": _as_form(model)} if form else {}
    return {"requestBody": {"required": True, "content": content | {"application/json": {"schema": _schema(model)}}}}


def _as_form(model: type[Input]) -> dict[str, Any]:
    form = _schema(model)
    del form["additionalProperties"]  # schemathesis crashes on negating it beside a list of files
    for name, schema in form["properties"].items():
        if name in ("labels", "policy"):  # a form has no objects
            choices = schema.pop("oneOf", None) or schema.pop("anyOf")
            schema.update(next(each for each in choices if each["type"] != "object"))
            schema["examples"] = [json.dumps(each) if isinstance(each, dict) else each for each in schema["examples"]]
        if {"type": "boolean"} in schema.get("anyOf", ()):  # left empty, it keeps its default
            schema["examples"] = [""]
        if name in ("image", "images"):
            for each in schema, schema.get("items", {}):
                each.pop("examples", None)
            schema.get("items", schema).update(type="string", format="binary")
    # This is OpenAPI's default, but unless it is spelt out Swagger UI joins a list's items with commas.
    lists = [name for name, schema in form["properties"].items() if schema.get("type") == "array"]
    return {"schema": form, "encoding": {name: {"style": "form", "explode": True} for name in lists}}


def _schema(model: type[Input]) -> dict[str, Any]:
    """Return the model's JSON schema with its references inlined, since FastAPI does not collect their definitions."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inlined(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(inlined, node))
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inlined(definitions[node["$ref"].rpartition("/")[2]])
        return {name: inlined(value) for name, value in node.items() if name != "discriminator"}

    return inlined(schema)

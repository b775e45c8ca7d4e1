// Starts Swagger UI.

import { BASE, get } from "./api.js";

// Only the browser knows the path that a proxy has mounted the server under.
const spec = { ...(await get("openapi.json")), servers: [{ url: BASE.slice(0, -1) }] };

const formOf = (path) => path.post?.requestBody?.content["multipart/form-data"]?.schema;

for (const form of Object.values(spec.paths).map(formOf).filter(Boolean)) {
  // Without a required file Execute would do nothing and not say why. The server does say.
  form.required = form.required?.filter((name) => !name.startsWith("image"));
  if (form.properties.images) form.properties.images.items.examples = [""];
}

// Swagger UI sends every default, and those would override the values that `recipe` presets.
for (const [name, field] of Object.entries(formOf(spec.paths["/mine"] ?? {})?.properties ?? {})) {
  if (["recipe", "activate"].includes(name) || field.type === "array" || !("default" in field)) continue;
  field.description = `${field.description ?? ""} Without a recipe: ${field.default}.`;
  Object.assign(field, { default: undefined, examples: [""] });
}

// Swagger UI would carry a form's inner state over into the JSON body, and then refuse to send it.
const setRequestContentType = (original, { oas3Actions, oas3Selectors }) => (change) => {
  const { value, pathMethod } = change;
  if (value !== oas3Selectors.requestContentType(...pathMethod)) {
    oas3Actions.setRetainRequestBodyValueFlag({ value: false, pathMethod });
    oas3Actions.setRequestBodyValue({ value: undefined, pathMethod });
  }
  return original(change);
};
const freshBodies = { statePlugins: { oas3: { wrapActions: { setRequestContentType } } } };

SwaggerUIBundle({ spec, dom_id: "#swagger", deepLinking: true, plugins: [freshBodies] });

// Starts Swagger UI.

import { BASE, get } from "./api.js";

// Only the browser knows the path that a proxy has mounted the server under.
const spec = { ...(await get("openapi.json")), servers: [{ url: BASE.slice(0, -1) }] };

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

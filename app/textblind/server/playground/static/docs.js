// Starts Swagger UI.

import { BASE, get } from "./api.js";

// Only the browser knows the path that a proxy has mounted the server under.
const spec = { ...(await get("openapi.json")), servers: [{ url: BASE.slice(0, -1) }] };

SwaggerUIBundle({ spec, dom_id: "#swagger", deepLinking: true });

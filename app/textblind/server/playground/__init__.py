"""The pages for people: the playground at `/`, and Swagger UI at `/docs`."""

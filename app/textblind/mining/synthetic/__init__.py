"""Generated images: scenes, added writing and printed matter."""

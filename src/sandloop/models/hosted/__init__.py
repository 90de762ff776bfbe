"""Models reached over HTTP, through pydantic-ai."""

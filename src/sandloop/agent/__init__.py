"""The loop, its three tools and its prompts."""

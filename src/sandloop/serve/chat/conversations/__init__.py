"""Finding a conversation again, and what it goes on from."""

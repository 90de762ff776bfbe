"""What an evaluation's pages show."""

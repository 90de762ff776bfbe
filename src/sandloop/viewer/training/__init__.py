"""What a training's page shows."""

from tests.sandbox.conftest import forget_setups, serve, shell_layer, small_image
from tests.tasks.harbor.helpers import make, play

__all__ = ["forget_setups", "make", "play", "serve", "shell_layer", "small_image"]

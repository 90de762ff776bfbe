from tests.sandbox.conftest import serve, shell_layer, small_image
from tests.tasks.harbor.helpers import make, play

__all__ = ["make", "play", "serve", "shell_layer", "small_image"]

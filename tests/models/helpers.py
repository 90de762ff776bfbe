from sandloop.core.events import Piece
from sandloop.core.messages import Reply
from sandloop.core.model import Abilities


class Saying:
    """A model that writes one text, three characters at a time."""

    abilities = Abilities()

    def __init__(self, text):
        self.text = text

    async def stream(self, request):
        for start in range(0, len(self.text), 3):
            yield Piece(self.text[start : start + 3])
        yield Reply(self.text)

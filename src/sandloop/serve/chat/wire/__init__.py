"""The two APIs on the wire: what a request may hold, and the bodies that go back."""

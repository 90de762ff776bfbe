"""Errors, sorted by whose fault they are. The model's own mistakes go back to it as text instead."""


class SandloopError(Exception):
    """A failure whose message names the cause and the next step."""


class UsageError(SandloopError):
    """A wrong option or input file. Nothing has run."""


class ProviderError(SandloopError):
    """The model could not be reached, or refused the request."""


class SandboxError(SandloopError):
    """The sandbox could not start, or broke."""


class TransientError(ProviderError):
    """A provider's failure that may pass if the request is sent again."""

    def __init__(
        self, message: str, *, wait: float | None = None, rate_limit: bool = False, unreachable: bool = False
    ) -> None:
        super().__init__(message)
        self.wait = wait  # Seconds, from Retry-After.
        self.rate_limit = rate_limit
        self.unreachable = unreachable  # No connection could be made at all.


class ContextOverflowError(ProviderError):
    """The conversation is longer than the model can read."""


class NoToolCallingError(ProviderError):
    """The model or its server refuses tools, or drops them."""


class BlockedError(SandloopError):
    """The model found no way forward that the policy allows. The run ends as `blocked`."""

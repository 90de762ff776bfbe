"""Errors, sorted by whose fault they are. The model's own mistakes go back to it as text instead."""


class SandloopError(Exception):
    """A failure whose message names the cause and the next step."""


class UsageError(SandloopError):
    """A wrong option or input file. Nothing has run."""


class ProviderError(SandloopError):
    """The model could not be reached, or refused the request."""


class AccessError(ProviderError):
    """A wrong key, an unknown model or a used-up quota: every other request would fail too."""


class SandboxError(SandloopError):
    """The sandbox could not start, or broke."""


class SaveError(SandboxError):
    """Results could not be written."""


class TransientError(ProviderError):
    """A provider's failure that may pass if the request is sent again."""

    def __init__(
        self, message: str, *, wait: float | None = None, rate_limit: bool = False, unreachable: bool = False
    ) -> None:
        super().__init__(message)
        self.wait = wait  # Seconds, from Retry-After.
        self.rate_limit = rate_limit
        self.unreachable = unreachable  # No connection could be made at all.


class FilteredError(TransientError):
    """The provider's filter stopped a reply, or the model refused to give one."""


class ContextOverflowError(ProviderError):
    """The conversation is longer than the model can read."""


class NoToolCallingError(ProviderError):
    """The model or its server refuses tools, or drops them."""


class BlockedError(SandloopError):
    """The policy, or the provider's filter, left the model no way forward. The run ends as `blocked`."""

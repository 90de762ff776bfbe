"""Enforces a policy by wrapping a `Model` and a `Toolbox`."""

"""The only way out of a sandbox: a proxy on the host, and the rules that it applies."""

"""Servers that let other programs, and a browser, use sandloop."""

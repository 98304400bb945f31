"""Protocols: what a method is given, and how it is scored."""

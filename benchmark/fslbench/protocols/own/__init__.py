"""Protocols that a TOML file describes, on a user's own images."""

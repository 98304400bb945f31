"""Readers, splits and label noise."""

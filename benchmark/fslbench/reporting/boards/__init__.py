"""Leaderboards, from records alone: one ranking, and a file for each way to print it."""

"""Leaderboards from stored results."""

"""Locating, downloading and loading weights."""

"""Decoding image files with bounded memory."""

"""Dataset cards, readers, validation, downloads, image decoding and streams."""

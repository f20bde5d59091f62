"""The baseline methods, one module per method."""

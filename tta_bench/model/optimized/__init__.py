"""The encoders. Each optimized encoder is used only where it reproduces the library's forward pass."""

"""An HTTP server for a backbone, and its client."""

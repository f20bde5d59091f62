"""The backend that queries an HTTP server."""

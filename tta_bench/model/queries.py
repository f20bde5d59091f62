"""Counters of a run's model queries and network traffic. A cache hit counts as a query."""

from pydantic import BaseModel


class Queries(BaseModel):
    calls: int = 0
    images: int = 0
    """The number of images or views, counted once per candidate prompt."""
    texts: int = 0
    """The number of class lists, counted once per candidate prompt."""
    gradients: int = 0
    """The number of backward passes through the text encoder."""


class Traffic(BaseModel):
    """The HTTP traffic between a run and its server. Byte counts include only request and response bodies."""

    requests: int = 0
    retries: int = 0
    """The number of `requests` that failed or that the server deferred."""
    bytes_sent: int = 0
    bytes_received: int = 0

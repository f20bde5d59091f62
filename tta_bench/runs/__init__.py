"""Planning, executing, scoring and resuming runs."""

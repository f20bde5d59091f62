"""Loading plugins from files, and identifying their code and inputs."""

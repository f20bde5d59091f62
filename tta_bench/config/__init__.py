"""Settings, configuration files, sweeps and method specifications."""

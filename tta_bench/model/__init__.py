"""The model interface for methods: access levels, backends, optimized encoders, the cache and query counting."""

"""A running scheduler's connection to the API server, as plugins use it."""

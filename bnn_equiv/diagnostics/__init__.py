"""Whether chains and records can be trusted, and if not, what to change."""

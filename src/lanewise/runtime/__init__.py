"""Runs plans: the generated thread pool and call entry."""

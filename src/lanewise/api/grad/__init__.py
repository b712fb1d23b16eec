"""Backward primitives as plain functions, a module for each family. They work on arrays and inside a trace alike."""

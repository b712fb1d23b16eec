"""The functions and layers that users call."""

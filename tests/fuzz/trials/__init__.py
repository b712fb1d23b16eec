"""Every module here is a group of trials."""

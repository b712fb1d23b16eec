"""The kernel generators. Each is written once, for every target."""

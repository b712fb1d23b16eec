"""Each pass does one thing to a graph. `compiled.py` runs them in order."""

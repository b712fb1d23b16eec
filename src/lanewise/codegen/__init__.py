"""The typed vector language, and the way from it to loaded machine code."""

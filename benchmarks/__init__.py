"""lanewise side by side with oneDNN and PyTorch. Run `python -m benchmarks --help`."""

"""lanewise side by side with oneDNN and PyTorch. Run `python -m benchmarks --help`."""

import os

os.environ["HF_HUB_ETAG_TIMEOUT"] = "3600"  # what mirrors advise overflows poll()

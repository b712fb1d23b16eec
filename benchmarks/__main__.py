import contextlib
import os
import sys

from benchmarks.onednn import library

# NumPy computes the reference results. Left alone, its BLAS threads would spin on into the timing.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

# oneDNN needs a newer libstdc++ than the one NumPy would load. Loaded first, its OpenMP runtime also
# serves PyTorch, so there is only one team of threads. A suite that needs oneDNN reports its absence.
with contextlib.suppress(library.NotInstalledError):
    library.load()

from benchmarks.command_line import main

sys.exit(main())

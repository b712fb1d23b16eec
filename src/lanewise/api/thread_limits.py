"""Shows the thread pool to threadpoolctl, through which scikit-learn, joblib and others keep pools from fighting."""

import threadpoolctl

from lanewise.api import settings
from lanewise.runtime.cores import MAX_THREADS


def register(version: str) -> None:
    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "lanewise"
        filename_prefixes = ("libllvmlite",)  # threadpoolctl finds a pool by a library, and generated code has none

        def get_num_threads(self) -> int:
            return settings.get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            settings.set_num_threads(max(1, min(num_threads, MAX_THREADS)))

        def get_version(self) -> str:
            return version

    threadpoolctl.register(Controller)

import os


class T(dict):
    def __call__(self, name, default):
        return float(os.environ.get("T_" + name, default))


TUNE = T()

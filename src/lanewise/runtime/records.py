"""Records of 64-bit words, which Python writes and generated code reads."""

from lanewise.codegen.memory import Pointer
from lanewise.codegen.types import ADDRESS, I64
from lanewise.codegen.values import Index, Value


class Record:
    """A subclass lists its fields in `layout`, each with its number of words, or one word if it gives none."""

    offsets: dict[str, int]
    words: int
    _start: Pointer

    def __init_subclass__(cls, layout: str) -> None:
        cls.offsets, cls.words = {}, 0
        for field in layout.split():
            name, _, words = field.partition(":")
            cls.offsets[name] = cls.words
            cls.words += int(words or 1)

    def __init__(self, address: Value, index: Index = 0) -> None:
        self._start = Pointer(address.to(ADDRESS), I64) + index * self.words

    @classmethod
    def pack(cls, **fields: int) -> list[int]:
        words = [0] * cls.words
        for name, value in fields.items():
            words[cls.offsets[name]] = value
        return words

    @property
    def address(self) -> Value:
        return self._start.address

    @property
    def end(self) -> Pointer:
        return self._start + self.words

    def field(self, name: str) -> Pointer:
        return self._start + self.offsets[name]

    def __getitem__(self, name: str) -> Value:
        return self.field(name)[0]

    def __setitem__(self, name: str, value: Index) -> None:
        self.field(name)[0] = value.to(I64) if isinstance(value, Value) else value

"""What a call of attention computes, apart from its data."""

from dataclasses import dataclass
from typing import ClassVar, Literal


@dataclass(frozen=True)
class AttentionProblem:
    driver: ClassVar[str] = "attention"
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int
    value_size: int
    is_causal: bool = False
    mask: Literal["bool", "additive"] | None = None

    @property
    def multiply_adds(self) -> int:
        """Pairs that a mask hides count too, but not those that causality does."""
        triangle = min(self.queries, self.keys) if self.is_causal else 0
        pairs = triangle * (triangle + 1) // 2 + (self.queries - triangle) * self.keys
        return self.batch * self.heads * pairs * (self.size + self.value_size)

    @property
    def flags(self) -> dict[str, str]:
        masks = [*["causal"] * self.is_causal, *filter(None, [self.mask])]
        return {"mask": "+".join(masks)} if masks else {}

    def __str__(self) -> str:
        heads, lengths = f"h{self.heads}kh{self.key_heads}", f"q{self.queries}k{self.keys}"
        return f"mb{self.batch}{heads}_{lengths}_d{self.size}v{self.value_size}"

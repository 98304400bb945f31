"""What a series of trials is drawn from and scored on."""

from dataclasses import dataclass

from fslbench.protocols.subset import Subset


@dataclass(frozen=True)
class Exam:
    name: str
    pool: Subset
    """Where the shots come from."""
    novel: Subset
    base: Subset
    trials: int

    def subsets(self) -> list[Subset]:
        return [self.pool, self.novel, self.base]

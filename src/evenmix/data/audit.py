"""What is wrong with a set of pictures."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

# A fifth of a smaller class is under five test pictures, and even a perfect score on four
# cannot show with 95% confidence that recall is above one half.
SMALL_CLASS = 25


@dataclass(frozen=True)
class Audit:
    """Sets of pictures are ascending indices into the PictureSet, and so into `names` and `labels`."""

    description: str  # the layout that was found
    names: list[str]
    labels: list[str]
    unreadable: list[tuple[str, str]]  # name and reason; these files are not in the PictureSet
    exact_duplicates: list[list[int]]  # the same bytes
    near_duplicates: list[list[int]]  # resized, re-encoded or mirrored, with any exact copies of those
    label_conflicts: list[list[int]]  # duplicates of either kind under more than one label

    @property
    def class_counts(self) -> dict[str, int]:
        return dict(sorted(Counter(self.labels).items()))

    @property
    def imbalance(self) -> float:
        """The size of the largest class over that of the smallest."""
        counts = self.class_counts.values()
        return max(counts) / min(counts)

    @property
    def small_classes(self) -> list[str]:
        """Classes with too few pictures to test."""
        return [name for name, count in self.class_counts.items() if count < SMALL_CLASS]

    def to_json(self) -> dict[str, Any]:
        def described(sets: list[list[int]]) -> list[list[dict[str, str]]]:
            return [[{"path": self.names[i], "label": self.labels[i]} for i in members] for members in sets]

        return {
            "format": 1,
            "description": self.description,
            "pictures": len(self.names),
            "class_counts": self.class_counts,
            "imbalance": self.imbalance,
            "small_classes": self.small_classes,
            "unreadable": [{"path": name, "reason": reason} for name, reason in self.unreadable],
            "exact_duplicates": described(self.exact_duplicates),
            "near_duplicates": described(self.near_duplicates),
            "label_conflicts": described(self.label_conflicts),
        }

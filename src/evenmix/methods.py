"""What the options of the groups `mix`, `balance`, `augment` and `loss` have in common."""

from dataclasses import asdict
from typing import Any, ClassVar


class Method:
    """A dataclass whose fields are its config keys: `class CutMix(Mixing, name="cutmix")` is `mix=cutmix`.

    Modules of methods import no torch, so that a config is checked in a moment.
    """

    name: ClassVar[str]
    choices: ClassVar[dict[str, type[Any]]]  # shared by the methods of one group

    def __init_subclass__(cls, name: str) -> None:
        if Method in cls.__bases__:
            cls.choices = {}
        cls.name = name
        cls.choices[name] = cls

    def to_plain(self: Any) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}

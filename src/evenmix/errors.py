"""The one exception that users are meant to see."""

from importlib.util import find_spec


class EvenmixError(Exception):
    """A problem that the user can fix. The message names the cause and the fix; commands show it alone."""


def require(holds: bool, key: str, value: object, rule: str) -> None:
    if not holds:
        raise EvenmixError(f"{key}={value} is not possible: it must be {rule}.")


def diverged(where: str) -> EvenmixError:
    return EvenmixError(
        f"The loss stopped being finite {where}. The likely cause is too high a learning rate: lower optim.lr. "
        "With 16-bit precision, try trainer.precision=32 too."
    )


def require_extra(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        where = " on Python 3.14, since onnxruntime has no build for 3.15" if extra == "export" else ""
        raise EvenmixError(f'This needs an extra{where}: pip install "evenmix[{extra}]"')

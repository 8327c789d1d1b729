"""The text of the `policy` setting, such as `mlp:64,64`, `cnn` or `keras:model.keras`."""

import re

from es_engine.errors import UsageError, unknown

CNN = "cnn"
KERAS = "keras:"  # the prefix of the name of every Keras policy
TORCH = "torch:"  # and of every PyTorch policy
USER_MODELS = (KERAS, TORCH)
MOST_LAYERS = 64

_KINDS = ("linear", "mlp", "gru", "lstm", CNN)
_DEFAULT_WIDTHS = {"mlp": (64, 64), "gru": (32,), "lstm": (32,)}  # the other kinds have no widths
_SEPARATOR = r"\s*[,x ]\s*"  # as in 64,64 or 64x64 or 64 64
_WIDTH = "0*[1-9][0-9]{0,8}"  # a positive integer below a billion


def network_name(text: str) -> str:
    """The one spelling of a policy's name, such as `mlp:64,64` for `MLP: 64, 64`."""
    kind, _, model = text.partition(":")
    if kind.strip().lower() == "keras":
        if not model.strip():
            raise UsageError("policy keras needs a model, as in keras:model.keras or keras:module:factory")
        return KERAS + model.strip()
    if text.lower().endswith(".keras"):
        return KERAS + text
    if kind.strip().lower() in ("torch", "pytorch") or text.lower().endswith((".pt", ".pth")):
        if ":" not in model and not model.startswith("<"):  # The latter stands for a module that Python passed.
            raise UsageError(
                f"a PyTorch policy is named by a function that returns the module and loads any weights, as in "
                f"torch:module:factory; got {text[:80]!r}"
            )
        return TORCH + model.strip()

    kind, widths = kind_and_widths(text)
    if not widths:
        return kind
    return f"{kind}:{','.join(map(str, widths))}"


def kind_and_widths(text: str) -> tuple[str, tuple[int, ...]]:
    """The kind of a built-in network and the widths of its hidden layers, such as `("mlp", (64, 64))`."""
    kind, colon, listed = text.lower().partition(":")
    kind = kind.strip()
    listed = listed.strip()
    if text.lower().endswith(".h5"):
        raise UsageError(f"policy names a network, got {text!r:.80}; for a saved policy use warm_start, or keras:FILE")
    if kind not in _KINDS:
        raise unknown("policy", kind, [*_KINDS, "keras", "torch"])

    if kind not in _DEFAULT_WIDTHS:
        if listed:
            alternative = "a keras: model" if kind == CNN else f"mlp:{listed}"
            raise UsageError(f"policy {kind} has no layer widths, got {text!r}; use {kind} or {alternative}")
        return kind, ()
    if not colon:
        return kind, _DEFAULT_WIDTHS[kind]

    widths = re.split(_SEPARATOR, listed.strip("[](), "))
    if len(widths) > MOST_LAYERS or not all(re.fullmatch(_WIDTH, width) for width in widths):
        raise UsageError(f"policy needs 1 to {MOST_LAYERS} positive widths, as in {kind}:64,64, got {text[:80]!r}")
    return kind, tuple(int(width) for width in widths)

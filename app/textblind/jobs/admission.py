"""Whether a circuit from the store may go live."""

from textblind.defense import policy
from textblind.defense.circuit import Circuit
from textblind.errors import CircuitError, InvalidInput
from textblind.settings import Settings


def admitted(circuit: Circuit, settings: Settings) -> Circuit:
    """Refuses one with which a server of these settings could not answer a plain request."""
    policy.refuse_failed(circuit, settings)
    try:
        policy.choose(None, circuit, settings)
    except InvalidInput:
        raise CircuitError(
            f"Circuit {circuit.id} defends with {circuit.default_defense}, which TEXTBLIND_ALLOWED_DEFENSES leaves "
            "out. Add auto to that setting, or name a defense in TEXTBLIND_DEFENSE."
        ) from None
    return circuit

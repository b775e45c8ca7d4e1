"""What the operator's settings allow, for any kind of model."""

from textblind.defense.circuit import Circuit
from textblind.errors import CircuitError, InvalidInput
from textblind.schemas import Defense, DefenseChoice
from textblind.settings import Settings


def refuse_failed(circuit: Circuit, settings: Settings) -> None:
    if circuit.failure and not settings.allow_failed_circuit:
        raise CircuitError(
            f"{circuit.failure} Mine another on your photos with `textblind mine --images`, "
            "or set TEXTBLIND_ALLOW_FAILED_CIRCUIT=true to use it anyway."
        )


def choose(asked: DefenseChoice | None, circuit: Circuit, settings: Settings) -> Defense:
    choice, allowed = asked or settings.defense, settings.allowed_defenses
    defense = circuit.default_defense if choice == "auto" else choice
    if choice not in allowed and defense not in allowed:
        if choice == "auto" and defense == "selective" and "redirect" in allowed:
            return "redirect"  # its stricter form
        raise InvalidInput(f"The defense {defense} is not allowed here. Use one of: {', '.join(allowed)}.")
    circuit.require(defense)
    return defense

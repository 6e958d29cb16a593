"""The gate's choice of devices, in the terms of each stage."""

from collections.abc import Sequence

from opvet.devices import discovery
from opvet.devices.cards import Changes
from opvet.devices.names import framework_name
from opvet.gate.plan import GateConfig, GateOptions


def chosen(stage: str, terms: GateConfig, options: GateOptions) -> Sequence[str]:
    """Return the gate's choice, unless the stage sets its own. A profile beats the plain file."""
    config = terms.config
    if options.devices:
        return options.devices
    if "devices" in (config.overrides(stage) or {}):
        return ()
    if "devices" in config.table(stage) and "devices" not in (config.overrides("gate") or {}):
        return ()
    return terms.settings.devices


def framework_names(stage: str, terms: GateConfig, choices: Sequence[str]) -> list[str]:
    """Name the devices for the --device option of check and support."""
    config, kinds = terms.config, discovery.vendor_names(terms.config)
    names: list[str] = []
    for word in (choice.partition(":")[0].strip() for choice in choices):
        kind = kinds.get(word) or kinds.get(word.lower(), word)
        backends = config.table(stage).get("backends") or [""]
        spelled = {framework_name(kind, backend) for backend in backends}
        if len(spelled) > 1:
            raise config.error(
                [stage, "backends"],
                f"the backends' names for {kind} cards differ: {', '.join(sorted(spelled))}",
                "give each backend a profile",
            )
        names += spelled
    return list(dict.fromkeys(names))


def masks(terms: GateConfig, choices: Sequence[str]) -> Changes:
    """Hide all cards but those that the choices name by id."""
    changes: Changes = {}
    if named := [choice for choice in choices if ":" in choice]:
        machine = discovery.usable(terms.config, named)
        for kind, mask in machine.masks.items():
            changes |= mask.show([card for card in machine.cards if card.kind == kind])
    return changes

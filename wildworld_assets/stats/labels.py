"""What the charts call an action."""

from typing import Any


def action_label(action: dict[str, Any], statistics: dict[str, Any]) -> str:
    """With its weapon, since each weapon's actions are counted apart and often share names."""
    if not action["name"]:
        return str(action["id"])
    weapon_id = action["id"].partition("/")[0]
    for weapon in statistics["shares"]["weapon"]:
        if (weapon["game"], weapon["id"]) == (action["game"], weapon_id):
            return f"{action['name']} ({weapon['name'] or f'weapon {weapon_id}'})"
    return str(action["name"])

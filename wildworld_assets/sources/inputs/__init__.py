"""The player's keys, mouse and gamepad, as rows of `player_inputs`."""

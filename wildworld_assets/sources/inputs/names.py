"""One list of lower-case names for keys and buttons, whichever recorder they came from."""

import re
from functools import lru_cache

_SPELLINGS = {
    "control": "ctrl", "return": "enter", "esc": "escape", "spacebar": "space", "del": "delete",
    "capslock": "caps_lock", "pageup": "page_up", "pagedown": "page_down", "grave_accent": "grave", "menu": "alt",
    **dict.fromkeys(("win", "cmd", "super", "command"), "meta"),
    **dict.fromkeys(("lmb", "mouse1", "left_click", "left_mouse"), "mouse_left"),
    **dict.fromkeys(("rmb", "mouse2", "right_click", "right_mouse"), "mouse_right"),
    **dict.fromkeys(("mmb", "mouse3", "middle_click", "middle_mouse"), "mouse_middle"),
}  # fmt: skip
_PREFIX = re.compile(r"^(?:key_keyboard_|key_|arrow_?|(?:key|digit)(?=.$))")
_MODIFIER = re.compile(
    r"^(?:left|right|l|r)?_?(shift|ctrl|control|alt|meta|win|cmd|super)_?(?:left|right|l|r)?$"
)

# Windows' virtual-key codes.
_VIRTUAL_KEYS = {
    1: "mouse_left", 2: "mouse_right", 4: "mouse_middle", 5: "mouse_x1", 6: "mouse_x2", 8: "backspace",
    9: "tab", 13: "enter", 16: "shift", 17: "ctrl", 18: "alt", 19: "pause", 20: "caps_lock", 27: "escape",
    32: "space", 33: "page_up", 34: "page_down", 35: "end", 36: "home", 37: "left", 38: "up", 39: "right",
    40: "down", 44: "print_screen", 45: "insert", 46: "delete", 91: "left_meta", 92: "right_meta",
    160: "left_shift", 161: "right_shift", 162: "left_ctrl", 163: "right_ctrl", 164: "left_alt",
    165: "right_alt", 186: "semicolon", 187: "equal", 188: "comma", 189: "minus", 190: "period", 191: "slash",
    192: "grave", 219: "left_bracket", 220: "backslash", 221: "right_bracket", 222: "apostrophe",
    **{code: chr(code).lower() for code in (*range(48, 58), *range(65, 91))},
    **{96 + digit: f"keypad_{digit}" for digit in range(10)},
    **{111 + number: f"f{number}" for number in range(1, 25)},
}  # fmt: skip

_PUNCTUATION = {
    "semicolon", "equal", "comma", "minus", "period", "slash", "grave", "left_bracket", "right_bracket",
    "backslash", "apostrophe", "quote", "backquote", "bracketleft", "bracketright", "space", "vk_226",
}  # fmt: skip
# On a US keyboard.
_SHIFTED = dict(zip("`1234567890-=[]\\;',./", '~!@#$%^&*()_+{}|:"<>?', strict=True))
_SHIFT_PARTNERS = _SHIFTED | {shifted: plain for plain, shifted in _SHIFTED.items()}


@lru_cache(maxsize=4096)
def key_name(given: str) -> str:
    """Left and right modifiers are one key."""
    name = given.strip().lower() or "space"
    if "\x01" <= name <= "\x1a" and len(name) == 1:
        # pynput names a letter so while Ctrl is down.
        name = chr(ord(name) + 96)
    if len(name) > 1:
        name = _MODIFIER.sub(r"\1", _PREFIX.sub("", re.sub(r"[\s.-]+", "_", name)) or name)
    return _SPELLINGS.get(name, name).encode(errors="replace").decode()


def virtual_key(code: int) -> str:
    """Our name for a Windows virtual-key code."""
    return _VIRTUAL_KEYS.get(code, f"vk_{code}")


@lru_cache(maxsize=4096)
def modifier_side(given: str) -> str:
    """`left` or `right`. Empty for any other key, and for a modifier that is named without a side."""
    name = _PREFIX.sub("", re.sub(r"[\s.-]+", "_", given.strip().lower()))
    if not (modifier := _MODIFIER.match(name)):
        return ""
    return {"l": "left", "r": "right"}.get(name.replace(modifier[1], "").strip("_")[:1], "")


def shift_partner(name: str) -> str:
    """A logger of characters may press `!` and release `1`, if Shift went up first."""
    return _SHIFT_PARTNERS.get(name, name)


def is_button(name: str) -> bool:
    """Whether it is on a mouse or gamepad, and not a keyboard."""
    return name.startswith(("mouse_", "gamepad_"))


def is_character(name: str) -> bool:
    """Whether the key writes something."""
    return len(name) == 1 or name in _PUNCTUATION or re.fullmatch(r"(keypad|numpad)_?\d", name) is not None

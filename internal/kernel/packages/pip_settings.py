"""Prints, as JSON, the settings that `pip install` would have. It needs no pip."""

import configparser
import json
import os
import sys


def files() -> list[str]:
    """Returns pip's files. Each overrides those before it."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    system = [f"{d}/pip" for d in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    system += ["/etc", "/Library/Application Support/pip"]
    config = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    user = ["~/.pip", f"{config}/pip", "~/Library/Application Support/pip"]
    folders = [*system, *([] if os.path.exists(named) else user), sys.prefix]
    return [os.path.expanduser(f"{folder}/pip.conf") for folder in folders] + [named]


def settings() -> dict[str, str]:
    parser = configparser.RawConfigParser()
    for file in files():
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):  # Their messages quote a line, and so its keys.
            sys.exit(f"{file} is not an INI file: correct it")
    pairs = [
        pair for name in ("global", "install") if name in parser for pair in parser.items(name)
    ]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {
        name.lower().replace("_", "-"): " ".join(map(os.path.expanduser, value.split()))
        for name, value in pairs
        if value
    }


print(json.dumps(settings()))

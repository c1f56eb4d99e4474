"""Run as a module with a commit, this adds that release's public names to released_names.txt."""

import ast
import subprocess
import sys
from pathlib import Path

NAMES_FILE = Path(__file__).with_suffix(".txt")


def _git(*arguments):
    return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout


def _public(body, prefix=""):
    for node in body:
        targets = getattr(node, "targets", [getattr(node, "target", None)] if not prefix else [])
        names = [
            name.id for target in targets if target for name in ast.walk(target) if isinstance(name, ast.Name)
        ]
        for name in [node.name] if hasattr(node, "name") else names:
            if not name.startswith("_"):
                yield prefix + name
                yield from _public(node.body, f"{name}.") if isinstance(node, ast.ClassDef) else ()


if __name__ == "__main__":
    lines = NAMES_FILE.read_text().splitlines() if NAMES_FILE.exists() else []
    for path in _git("ls-tree", "-r", "--name-only", sys.argv[1], "wildworld_assets").split():
        # The worker's module connects to its broker when it is imported.
        if path.endswith(".py") and not path.endswith("defs/worker.py"):
            module = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            lines.append(" ".join([module, *_public(ast.parse(_git("show", f"{sys.argv[1]}:{path}")).body)]))
    NAMES_FILE.write_text("\n".join(sorted(set(lines))) + "\n")

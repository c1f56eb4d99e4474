"""The dataset's browser, `wildworld view`, and previews of single samples."""

from urllib.parse import quote

HOST, DEFAULT_PORT = "127.0.0.1", 3030


def viewer_address(*path: str) -> str:
    """The address of a page, while `wildworld view` runs on its default port."""
    return f"http://{HOST}:{DEFAULT_PORT}/" + "/".join(quote(part, safe="") for part in path)

"""The dataset's browser, `wildworld view`, and previews of single samples."""

HOST, DEFAULT_PORT = "127.0.0.1", 3030
DEFAULT_ADDRESS = f"http://{HOST}:{DEFAULT_PORT}"

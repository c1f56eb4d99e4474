"""The QR clock: as a picture, and as a page for a screen recorder to film beside a game."""

from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files

import numpy as np
import zxingcpp
from numpy.typing import NDArray

from wildworld_assets.errors import UsageError

PANE_SIZE = (128, 128)
_MODULE_PIXELS = 4


def draw_clock(timestamp_ms: float) -> NDArray[np.uint8]:
    """A grey pane whose code holds the time to the microsecond."""
    # This level holds 20 characters in the smallest symbol, so the code's size and place never change.
    code = zxingcpp.create_barcode(f"{timestamp_ms:.3f}", zxingcpp.BarcodeFormat.QRCode, ec_level="M")
    symbol = np.asarray(code.to_image(scale=_MODULE_PIXELS, add_quiet_zones=False))
    margin = (PANE_SIZE[0] - len(symbol)) // 2
    return np.pad(symbol, margin, constant_values=255)


def clock_page() -> bytes:
    """One HTML file that loads nothing, and shows the clock of the machine that it is open on."""
    return files("wildworld_assets.recorder").joinpath("clock.html").read_bytes()


def clock_server(port: int) -> ThreadingHTTPServer:
    """Listens on this machine only. Port 0 is any free one."""
    try:
        return ThreadingHTTPServer(("127.0.0.1", port), _PageHandler)
    except OSError as error:
        raise UsageError(f"Cannot listen on port {port}: {error.strerror}. Give another --port.") from error


class _PageHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        page = clock_page()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, format: str, *args: object) -> None:
        """Requests are of no interest."""

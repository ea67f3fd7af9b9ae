"""What all matplotlib figures share."""

import io

from matplotlib.figure import Figure


def png_bytes(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png")
    return stream.getvalue()

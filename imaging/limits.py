"""How large a picture may be."""

from clinical.errors import UnreadableError

MAX_PIXELS = 64_000_000  # fundus cameras reach 32 million


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_PIXELS:
        raise UnreadableError(
            f"the picture has more than {MAX_PIXELS // 10**6} megapixels; export a smaller one"
        )

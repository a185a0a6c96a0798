"""How much a file may ask of this machine. Each limit is far above any real trace."""

MIB = 1 << 20

MOST_TEXT_BYTES = 64 << 30
MOST_EVENT_BYTES = 32 * MIB  # Also for the text before and after the events.
MOST_ARCHIVE_LAYERS = 3
MOST_JSON_DEPTH = 500

# Real traces shrink 10 to 40 times. Small files are let off: they can do no harm.
MOST_COMPRESSION_RATIO = 200
RATIO_APPLIES_FROM_BYTES = 16 * MIB


class Unreadable(Exception):
    """Why a file cannot be read, worded to follow its path in a sentence."""

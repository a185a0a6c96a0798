"""Two runs side by side, as text and as plain HTML."""

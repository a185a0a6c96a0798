"""Where runs go, and how they get there whole."""

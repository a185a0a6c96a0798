"""Pure functions from a Trace to tables and findings. Nothing here draws or knows a vendor."""

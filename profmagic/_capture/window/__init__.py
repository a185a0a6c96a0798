"""Switches the profiler so that it records the scheduled steps, within a memory budget."""

"""The process around the program: its threads, children, signals, frames and imports."""

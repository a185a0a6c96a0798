"""Finds a program's steps: events go in, and boundaries come out.

Nothing here reads a clock, a frame or a profiler, so all of it can be tested with plain data.
"""

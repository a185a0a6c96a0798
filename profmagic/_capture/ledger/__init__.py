"""The record of the whole cell: every step, and the user's own lines.

The program only writes raw entries into a log. They are turned into figures in batches.
"""

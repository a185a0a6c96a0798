"""Runs a profiler over the right steps of a program. Only its back ends import a framework."""

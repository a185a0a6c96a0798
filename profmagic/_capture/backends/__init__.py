"""One back end per profiler, made of the parts in `protocol`. Only these import a framework."""

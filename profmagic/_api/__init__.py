"""Joins capture, store, readers, analysis and views into what `profmagic` offers."""

"""Did a change help? A ratio, an interval around it, and what moved."""

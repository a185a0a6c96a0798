"""The user's code: reading and rewriting the cell, and noting its lines and modules."""

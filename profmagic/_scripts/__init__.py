"""Records scripts, and the processes that a cell or a script starts."""

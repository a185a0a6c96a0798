"""What the views show of the whole cell. All of it comes from the ledger."""

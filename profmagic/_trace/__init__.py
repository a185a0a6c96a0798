"""The one model that every reader fills and every analysis reads. It knows no vendor."""

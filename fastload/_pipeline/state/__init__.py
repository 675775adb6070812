"""A loader's position in its epochs, and its saved form."""

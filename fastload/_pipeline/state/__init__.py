"""A loader's place in its epochs, and its saved form."""

"""Tools for building, checking and documenting the project."""

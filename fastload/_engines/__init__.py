"""The engines, which turn files and compiled transforms into images."""

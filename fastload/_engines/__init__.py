"""The engines, which turn files and recipes into images."""

"""Recognises transforms, and turns them into recipes."""

"""Recognises transforms, and turns them into compiled transforms."""

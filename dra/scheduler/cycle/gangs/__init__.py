"""Deciding for the members of a gang together."""

"""Keeping the room that frees up for a gang or a large pod that has waited long."""

"""Turns whatever users hand over into rows."""

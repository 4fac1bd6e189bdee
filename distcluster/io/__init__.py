"""Turns whatever users hand over into rows, and writes labels back."""

"""What a clustering came to: its summary, and a page to hand to a colleague."""

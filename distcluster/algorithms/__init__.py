"""Each algorithm as a short loop of passes."""

"""Maps kernels over blocks and merges their summaries, without knowing what they mean."""

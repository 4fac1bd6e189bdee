"""Dense and sparse affinities in blocks, as operators."""

"""Edge lists and adjacency matrices."""

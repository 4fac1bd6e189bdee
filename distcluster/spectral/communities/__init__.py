"""Clusters of a graph in time linear in its edges: contract it, and solve the small one."""

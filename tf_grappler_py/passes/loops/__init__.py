"""The loop optimizer, for functional control flow and for Switch/Merge graphs, and the choice between the two."""

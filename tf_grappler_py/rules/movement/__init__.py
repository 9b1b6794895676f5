"""Ops that move, pick and join elements without changing them."""

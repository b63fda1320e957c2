"""Rewrites that suit any processor: folding, algebra, movement and layout."""

"""Rewrites from graph to graph, each of which keeps the meaning. `order` runs them."""

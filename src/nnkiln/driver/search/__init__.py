"""Searches for the plan that suits a memory budget."""

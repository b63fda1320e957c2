"""Readers of model formats. Each turns a file into an `ir.model.Model`."""

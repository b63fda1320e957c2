"""Builds a program for another processor with `ziglang`, and runs it in an emulator."""

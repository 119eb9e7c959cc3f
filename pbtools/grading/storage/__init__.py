"""Persistent state and files of an output directory."""

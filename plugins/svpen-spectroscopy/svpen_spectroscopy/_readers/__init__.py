"""Instruments' own files."""

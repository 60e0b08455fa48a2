"""Ascend's storage formats: the parts that are Python. docs/formats.md describes them."""

"""Ascend's storage formats: the parts that are Python. docs/guide/formats.md describes them."""

"""Reads the card's rules in csrc/chips/rules/. docs/dev/rules.md describes their keys."""

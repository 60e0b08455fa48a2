"""Reads the tables of operators, csrc/ops/npu/*/operators.yaml, and writes what follows from them.

docs/dev/adding-an-operator.md describes their keys.
"""

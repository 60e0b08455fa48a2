"""Quantisation: Ascend's dtype numbers, HiFloat8 tensors, modules, and error reports."""

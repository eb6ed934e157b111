"""Symbolic sizes, under TVM's name."""

from ..language import dynamic as var

__all__ = ["var"]

"""Inline PTX as portable C++."""

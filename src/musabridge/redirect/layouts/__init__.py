"""Kinds of tensor that have dispatch keys of their own, and so never reach a provider's dense kernels."""

"""Connects the extension builder to the provider in use."""

from musabridge.patching import Patch
from musabridge.provider import Provider


def patches(provider: Provider) -> list[Patch]:
    return []

"""Fill the cache ahead of time, for example while making an image.

Builds what `musabridge run` and extension builds would need on this machine. No GPU is needed. Afterwards
the cache may be read-only, and programs need no compiler.
"""

import argparse
import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING

from musabridge.activation.choice import check_installed_torch, choose_provider
from musabridge.cli import emulation
from musabridge.core import settings
from musabridge.core.progress import say
from musabridge.core.provider import AUTO, Provider

if TYPE_CHECKING:
    from musabridge.compile_cache import Part


def configure(parser: argparse.ArgumentParser) -> None:
    emulation.add_option(parser, "build for this emulator")


def execute(args: argparse.Namespace) -> int:
    from musabridge import compile_cache
    from musabridge.activation import bring_up

    check_installed_torch()
    provider = choose_provider(args.emulate, default=AUTO)
    assert provider is not None
    os.environ[settings.TORCH_AUTOLOAD] = "0"  # An image is built where torch_musa would find no driver.
    parts = bring_up.native_parts(provider)
    compile_cache.ensure_built(*parts)
    parts += _build_parts_for_first_use(provider)
    folders = [*map(compile_cache.location, parts), _fill_cuda_home(provider), *_build_kernels(provider)]
    print(f"Built for {provider}:", *folders, sep="\n  ")
    return 0


def _build_parts_for_first_use(provider: Provider) -> list["Part"]:
    from musabridge import compile_cache, emulator
    from musabridge.backend.mccl import Mccl
    from musabridge.collectives import support
    from musabridge.emulator import libraries
    from musabridge.redirect import tracer
    from musabridge.stand_ins import vendor

    parts, sdk = support.parts(), provider.sdk
    if platform := "cpu" if vendor.request() else provider.emulator:
        libraries.offer(platform)
        parts += [libraries.part(name, platform) for name in libraries.names()]
        sdk = emulator.sdk(platform)
    if group := sdk and Mccl(sdk).part:
        parts.append(group)
    if sdk and tracer.PATCH not in settings.names(settings.DISABLE) and (traced := tracer.part()):
        parts.append(traced)
    compile_cache.ensure_built(*parts)
    return parts


def _fill_cuda_home(provider: Provider) -> Path:
    from musabridge.build.toolchain import VendorMissingError
    from musabridge.cuda_home.home import Installation, ensure_home
    from musabridge.cuda_home.toolkit import Toolkit

    installation = Installation.of(provider)
    home = ensure_home(installation)
    if not provider.is_ours:
        # An image's last stage may keep only the SDK's libraries.
        places = {name: place for name, place in installation.places.items() if name != "source"}
        ensure_home(dataclasses.replace(installation, places=places))
    try:
        Toolkit(home).prepare_to_link()
    except VendorMissingError as error:
        say(f"programs will run from this cache, but an extension's build must write to it. {error}")
    return home.path


def _build_kernels(provider: Provider) -> list[Path]:
    from musabridge import kernels
    from musabridge.build.toolchain import named_architectures
    from musabridge.core import cards
    from musabridge.cuda_home import extensions
    from musabridge.kernels import families
    from musabridge.stand_ins import vendor

    kernels.offer(lambda: extensions.kernel_tools(provider))
    if provider.emulator or vendor.request():
        names = [cards.emulated().architecture.name]
    elif not (names := named_architectures()):
        names = [card.architecture.name for card in cards.CARDS.values()]
        say(f"building kernels for every known card. {settings.ARCHITECTURE_LISTS[0]} can name fewer.")
    return families.build_all(list(dict.fromkeys(names)))

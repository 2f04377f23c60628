"""What stands in for Moore Threads' Triton on each emulator."""

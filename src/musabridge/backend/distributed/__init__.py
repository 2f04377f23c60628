"""The `mccl` process group on our backend. It stages through the host, and gloo carries the bytes."""

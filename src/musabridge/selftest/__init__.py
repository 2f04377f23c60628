"""What `musabridge selftest` runs. Each part is a module whose `checks()` names its checks."""

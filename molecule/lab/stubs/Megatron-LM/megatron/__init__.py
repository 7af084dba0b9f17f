"""A stub of Megatron."""

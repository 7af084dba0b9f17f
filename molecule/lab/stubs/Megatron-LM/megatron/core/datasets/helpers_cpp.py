"""The profiles verify that this module imports. In Megatron it is compiled."""

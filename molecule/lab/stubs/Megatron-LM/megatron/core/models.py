"""Only the stub smoke test imports this module, so a test can break it without breaking the build."""

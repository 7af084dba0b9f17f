---
namespace: gpufleet
name: rocm
version: 0.1.0
readme: README.md
description: Takes fleets of AMD GPU nodes to a proven training stack, and keeps them there.
authors:
  - The gpufleet.rocm maintainers
license:
  - GPL-3.0-or-later
tags: [amd, gpu, infrastructure, linux, megatron, pytorch, rocm]
# Required, though the collection has no public home yet.
repository: https://example.org/gpufleet/rocm
build_ignore:
  - .*
  - "*.tar.gz"
  - Makefile
  - ansible.cfg
  - benchmarks
  - collections
  - inventory/hosts.yml
  - inventory/.gpufleet-*
  - inventory/group_vars
  - inventory/host_vars
  - molecule
  - playbooks/collections
  - pyproject.toml
  - requirements
  - site.yml
  - tests

---
dependencies:
  - role: gpufleet.rocm.gpufleet
    tags: always

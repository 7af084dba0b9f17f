---
dependencies:
  - role: gpufleet.rocm.python
    tags: always

---
# With another WORLD_SIZE every test is deselected, and "no tests ran" becomes exit status 0.
- name: megablocks-gpu
  methods: [image, build, source]
  packages: [absl-py, mosaicml>=0.24.1, "pytest>=7.2.1,<8", "pytest_codeblocks>=0.16.1,<0.17"]
  script: cd "$MEGABLOCKS_HOME"; unset WORLD_SIZE; exec python -m pytest -m gpu --color=no -p no:cacheprovider tests
  passes: '\b[1-9]\d* passed'
  fails: '^=+ .*(\d+ failed|\d+ errors?\b|no tests ran).* =+$'

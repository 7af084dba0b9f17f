---
stack_optional: false
stack_until: current
stack_upgrade: false

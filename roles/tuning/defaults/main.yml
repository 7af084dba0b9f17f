---
tuning_set_kernel_args: null
tuning_extra_kernel_args: []
tuning_disable_numa_balancing: true
tuning_raise_limits: true
tuning_gpu_monitors: []

---
gpufleet_device: gpu
gpufleet_gpus_per_node: 8
gpufleet_root: /opt/gpufleet
gpufleet_log_dir: /var/log/gpufleet
gpufleet_users: []
gpufleet_docker_users: []
gpufleet_mounts: []
gpufleet_container_options: []
gpufleet_registry: docker.io
gpufleet_index_url: null
gpufleet_keep_releases: 3
gpufleet_canary: 1
gpufleet_batch: 25%
gpufleet_idle_timeout: 3600
gpufleet_mirror_port: 8470
gpufleet_mirror_dir: /srv/gpufleet-mirror
gpufleet_mirror_allow: [10.0.0.0/8, 100.64.0.0/10, 127.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16]
gpufleet_no_proxy: []
gpufleet_smoke_test_timeout: 900
gpufleet_suite_timeout: 7200
gpufleet_suite_overrides: {}
gpufleet_amd_url: https://repo.radeon.com
gpufleet_amd_key_fingerprint: CA8BB4727A47B4D09B4EE8969386B48A1A693C5C
gpufleet_rocm_versions: []
gpufleet_allow_unsupported: false

---
- name: Check the inventory and prepare the report
  ansible.builtin.import_playbook: _begin.yml

- name: Install and prove the frameworks
  hosts: gpu_nodes
  become: true
  gather_facts: false
  vars:
    ansible_pipelining: true
    stack_optional: "{{ gpufleet_frameworks is undefined }}"
  pre_tasks:
    - name: Load the fleet's settings
      ansible.builtin.import_role:
        name: gpufleet.rocm.gpufleet
      tags: always

    - name: Be done with a converged node after one call
      when: ansible_run_tags is not subset(__gpufleet_bootstrap + ['bootstrap'])
      tags: always
      block:
        - name: Observe the node
          ansible.builtin.import_role:
            name: gpufleet.rocm.gpufleet
            tasks_from: status

        - name: End the play where nothing is due
          ansible.builtin.meta: end_host
          when: __gpufleet_status.converged | default(false)

    - name: Record the upgrade
      ansible.builtin.import_role:
        name: gpufleet.rocm.gpufleet
        tasks_from: record_upgrade
      tags: always

    - name: Name what a mirror lacks before any node is changed
      ansible.builtin.include_role:
        name: gpufleet.rocm.mirror
        tasks_from: ensure
      when: groups.gpu_mirror | default([]) | length > 0

    - name: Check the disk space before the first change
      ansible.builtin.import_role:
        name: gpufleet.rocm.container_engine
        tasks_from: disk_space
      vars:
        __disk_space_frameworks: "{{ __gpufleet_tagged }}"
      when: __gpufleet_tagged | length > 0
      tags: always
  roles:
    - role: gpufleet.rocm.health
      # No tag of a framework gets past the gate, and --skip-tags for one framework does not remove it.
      tags: [always, health]
      when: ansible_run_tags is not subset(__gpufleet_bootstrap + ['bootstrap'])
    - role: gpufleet.rocm.megatron
      when: stack_optional or "megatron" in gpufleet_frameworks
      tags: [megatron, stack]
    - role: gpufleet.rocm.megablocks
      when: stack_optional or "megablocks" in gpufleet_frameworks
      tags: [megablocks, stack]
    - role: gpufleet.rocm.dgl
      when: stack_optional or "dgl" in gpufleet_frameworks
      tags: [dgl, stack]
  post_tasks:
    - name: Verify the releases
      ansible.builtin.import_role:
        name: gpufleet.rocm.gpufleet
        tasks_from: verify
      tags: always

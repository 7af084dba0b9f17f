---
- name: Check the inventory and prepare the report
  ansible.builtin.import_playbook: _begin.yml

- name: Turn bare nodes into GPU nodes
  hosts: gpu_nodes
  become: true
  gather_facts: false
  vars:
    ansible_pipelining: true
  pre_tasks:
    - name: Provide Python and the proxy
      ansible.builtin.import_role:
        name: gpufleet.rocm.python
      tags: always
      when: __gpufleet_host_roles | length > 0

    - name: Be done with a converged node after one call
      when: not ansible_skip_tags
      block:
        - name: Make every role's observation
          gpufleet.rocm.host_status:
            requests: "{{ query('gpufleet.rocm.stack_request') }}"
            amdgpu: "{{ __amdgpu_options }}"
            rocm: "{{ __rocm_options }}"
            tuning: "{{ __tuning_options }}"
            container_engine: "{{ __container_engine_options }}"
          register: __host

        - name: End the play where nothing is due
          ansible.builtin.meta: end_host
          when: __host.converged | default(false)

    - name: Record any upgrade before a step of this play can fail
      when: __installs_frameworks | default(false) and __gpufleet_tagged | length > 0 and not ansible_check_mode
      tags: always
      block:
        - name: See which releases are due
          ansible.builtin.import_role:
            name: gpufleet.rocm.gpufleet
            tasks_from: status
          when: __gpufleet_host_roles | length > 0

        - name: Record the upgrade
          ansible.builtin.import_role:
            name: gpufleet.rocm.gpufleet
            tasks_from: record_upgrade

    - name: Name what a mirror lacks before any node is changed
      ansible.builtin.include_role:
        name: gpufleet.rocm.mirror
        tasks_from: ensure
      when: __installs_frameworks | default(false) and groups.gpu_mirror | default([]) | length > 0

    - name: Check the disk space before the first change
      ansible.builtin.import_role:
        name: gpufleet.rocm.container_engine
        tasks_from: disk_space
      vars:
        __disk_space_host_roles: "{{ __gpufleet_host_roles }}"
        __disk_space_frameworks: "{{ __gpufleet_tagged if __installs_frameworks | default(false) else [] }}"
      tags: always
      when: __gpufleet_host_roles | length > 0
  roles:
    - role: gpufleet.rocm.amdgpu
      tags: [amdgpu, bootstrap]
    - role: gpufleet.rocm.rocm
      tags: [rocm, bootstrap]
    - role: gpufleet.rocm.tuning
      tags: [tuning, bootstrap]
    - role: gpufleet.rocm.reboot
      tags: [reboot, bootstrap]
      # Spares a converged node the call.
      when: __tuning_state is undefined or __tuning_state.reboot_pending or __tuning_state.steps | length > 0
    - role: gpufleet.rocm.container_engine
      tags: [container_engine, bootstrap]

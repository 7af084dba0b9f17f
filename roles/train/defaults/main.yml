---
train_action: run
train_name: main
train_framework: megablocks
train_command: []
train_user: root
train_dir: null
train_env: {}
train_port: 29500

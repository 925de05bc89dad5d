resources:
  cpus: 8
  memory: 64G
  disk: 10G
  gpus: a100:2
  max-load: 9999
  licenses: {innovus: 4}
  labels: [fast]
queues:
  normal:
    default: true
    priority: 5
    max-time: 1h
    max-running: 7
    max-running-per-project: 6
    max-running-per-user: 5
    max-failures: 10
  spare: {}
roles:
  "*": viewer

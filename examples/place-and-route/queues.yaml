# rvce queue apply queues.yaml
resources:
  cpus: 4
  memory: 2G
  licenses: {pnr: 3}
queues:
  normal: {default: true, max-failures: 10}
  urgent: {max-time: 10m, priority: 10}

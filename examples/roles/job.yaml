# Samplers send estimates of pi to a tally. Run it from this folder: corral run job.yaml
name: pi
roles:
  tally:
    command: [python, tally.py]
    ports: {results: 0} # any free port
    service: true # stopped when the samplers have finished
  sampler:
    command: [python, sampler.py, --points, 1e6]
    replicas: 3
    resource: {cpu: 1, memory: 256MiB}
    max_retries: 2
    retry_policy: replica

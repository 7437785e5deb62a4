# Replaces vLLM with the scripted model. Paths are relative to the repository's root.
x-scripted: &scripted
  image: ${TAUGRID_IMAGE}
  pull_policy: never
  entrypoint: [python, /scripted/model.py]
  volumes: !override
    - ./tests/compose/stand_ins/model.py:/scripted/model.py:ro
    - ./benchmarks/scripted_model.py:/scripted/scripted_model.py:ro
    - ./benchmarks/scripted_parts.py:/scripted/scripted_parts.py:ro
    - ${SCRIPTED_TASKS}:/scripted/tasks.json:ro
  healthcheck:
    test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8000))"]
    interval: 5s

services:
  agent-model:
    <<: *scripted
    command: agent --tasks /scripted/tasks.json --port 8000
    deploy: !reset null
  user-model:
    <<: *scripted
    command: user --tasks /scripted/tasks.json --port 8000
    deploy: !reset null

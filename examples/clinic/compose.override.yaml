# Mounts this domain into the harness service. Copy it beside taugrid's compose.yaml; paths are relative to that file.
services:
  harness:
    environment: {TAUGRID_DOMAINS: /domains/clinic}
    volumes: ["./examples/clinic:/domains/clinic:ro"]

# Consul, edge, and three copies of a web server that knows nothing of either.
name: edge-example

services:
  consul:
    image: hashicorp/consul:1.20
    command: [agent, -dev, -client, 0.0.0.0]

  edge:
    build: ../..
    image: edge
    command: [run, -c, /etc/edge/edge.yaml, --watch]
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:9901:9901"]
    volumes:
      # The folder, not the file: an editor that saves by renaming would break a file's mount.
      - ./config:/etc/edge:ro
      - state:/var/lib/edge
    stop_grace_period: 40s
    depends_on: [consul]

  web:
    build:
      dockerfile_inline: |
        FROM python:3-slim
        COPY --from=edge /usr/bin/edge /usr/bin/edge
      additional_contexts:
        edge: service:edge
    command:
      - sh
      - -c
      - |
        mkdir -p /srv && cd /srv && hostname >index.html
        exec edge register web "$$(hostname -i):8000" --consul consul:8500 --tag urlprefix-/ -- python3 -m http.server 8000
    deploy:
      replicas: 3
    stop_grace_period: 20s
    depends_on: [consul]

volumes:
  state:

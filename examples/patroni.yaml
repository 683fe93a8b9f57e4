# PostgreSQL behind Patroni, with `register_service: true` in its consul section.
#
# Patroni registers each member under the cluster's scope, and moves the tag
# "primary" at a switchover or failover. Clients connect to port 5432 to write
# and to port 5433 to read.

listeners:
  - {name: write, address: ":5432", tcp: {service: primary}}
  - {name: read, address: ":5433", tcp: {service: replicas}}

consul:
  address: 127.0.0.1:8500

defaults:
  timeouts: {idle: 0s}   # a pooled database connection may be silent for hours

services:
  primary:
    consul: {service: postgres, tags: [primary]}
    hold: 30s            # new connections wait while no member is primary
    close_tunnels: true  # a session must not stay on a member that was demoted
    removal_wait: 0s
  replicas:
    consul: {service: postgres, tags: [replica]}
    balance: least_request
    failover: {service: primary}

# One edge on every node, routing by the urlprefix- tags of the other jobs.
variable "image" {
  type        = string
  description = "The image built from the Dockerfile, in a registry that the nodes can reach."
}

job "edge" {
  type = "system"

  update {
    max_parallel = 1
    stagger      = "30s"
  }

  group "edge" {
    network {
      port "http" { static = 8080 }
      port "probe" { static = 9902 }
    }

    service {
      name = "edge"
      port = "http"

      check {
        type     = "http"
        port     = "probe"
        path     = "/ready"
        interval = "2s"
        timeout  = "1s"
      }
    }

    task "edge" {
      driver = "docker"

      config {
        image        = var.image
        network_mode = "host"
        args         = ["run", "-c", "/local/edge.yaml"]
      }

      # The alloc folder outlives a restart of the task.
      env {
        EDGE_STATE_DIR = "/alloc/data/edge"
      }

      template {
        data          = file("edge.yaml")
        destination   = "local/edge.yaml"
        change_mode   = "signal"
        change_signal = "SIGHUP"
      }

      # Above the whole drain in edge.yaml. Nomad clients allow no more by default.
      kill_timeout = "30s"

      resources {
        cpu    = 500
        memory = 256
      }
    }
  }
}

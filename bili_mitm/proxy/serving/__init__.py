"""What makes the proxy a service: TLS on its port, readiness, draining, workers and metrics."""

"""What a service records about its work: metrics, drift counts and the audit log."""

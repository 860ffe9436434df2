"""What `medpredict serve` adds around the app: workers, limits on connections, and a shortcut."""

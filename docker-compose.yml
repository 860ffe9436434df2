services:
  medpredict:
    build: .
    image: medpredict
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      # With no value here, each is passed on from your shell or .env if it is set there.
      MEDPREDICT_API_KEY:
      MEDPREDICT_API_KEYS:
      MEDPREDICT_CORS_ORIGINS:
      MEDPREDICT_WORKERS:
      MEDPREDICT_ACCESS_LOG:
      MEDPREDICT_AUDIT_LOG: # a path in a volume that you mount, as the root is read-only
      MEDPREDICT_AUDIT_INPUTS:
    healthcheck: # the command is the image's own
      interval: 10s
      timeout: 3s
      retries: 3
    restart: unless-stopped
    stop_grace_period: 30s
    mem_limit: 1g
    read_only: true
    tmpfs:
      - /tmp:size=256m # long replies, and the metrics of several workers
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

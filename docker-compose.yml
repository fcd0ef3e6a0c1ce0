# A secured broker, workers and a demo device: `docker compose up --scale worker=2`. See docs/deploy.md.
# Settings, from the environment or a file .env beside this one:
#   FLEET_HOST  the name by which devices reach this machine (localhost)
#   FLEET_PORT  the broker's port (8883)
#   FLEET_BIND  the address to publish that port on (127.0.0.1; 0.0.0.0 lets devices in)
#   BUNDLE      the path of your bundle, served beside the demo's
#   BASE_IMAGE  what the images are built on
name: cascade

x-build: &build
  context: .
  args:
    BASE_IMAGE: ${BASE_IMAGE:-python:3.12-slim-bookworm}

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-client: &client
  <<: *confined
  init: true
  environment:
    CASCADE_CONFIG: /login/login.yaml
    CASCADE_BROKER: mqtts://broker:${FLEET_PORT:-8883}
  depends_on:
    broker: {condition: service_healthy}

services:
  broker:
    <<: *confined
    build: {<<: *build, target: broker}
    environment:
      FLEET_HOST: ${FLEET_HOST:-localhost}
      FLEET_PORT: ${FLEET_PORT:-8883}
      CASCADE_BROKER: mqtts://127.0.0.1:${FLEET_PORT:-8883}
    ports: ["${FLEET_BIND:-127.0.0.1}:${FLEET_PORT:-8883}:${FLEET_PORT:-8883}"]
    volumes:
      - fleet:/fleet
      - worker-login:/logins/worker
      - demo-login:/logins/demo
      - viewer-login:/logins/viewer

  worker:
    <<: *client
    build: {<<: *build, target: worker}
    command: worker /demo.cascade /own.cascade
    volumes:
      - worker-login:/login:ro
      - ./cli/cascade_cli/demo/assets/fashion.cascade:/demo.cascade:ro
      # The long form fails on a wrong path, where the short one would create an empty folder.
      - type: bind
        source: ${BUNDLE:-./cli/cascade_cli/demo/assets/fashion.cascade}
        target: /own.cascade
        read_only: true

  device:
    <<: *client
    build: {<<: *build, target: device}
    # A rollout of your own bundle to the whole fleet would not suit the demo's pictures.
    command: device /demo/fashion.cascade --source /demo/fashion-stream.npz --fps 2 --loop --no-updates
    volumes:
      - demo-login:/login:ro
      - demo-state:/state
      - ./cli/cascade_cli/demo/assets:/demo:ro

  dashboard:
    <<: *client
    profiles: [monitoring]
    build: {<<: *build, target: dashboard}
    command: dashboard --host 0.0.0.0 --allow-host dashboard --read-only
    ports: ["127.0.0.1:8470:8470"]
    volumes: ["viewer-login:/login:ro"]

  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./fleet/monitoring:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      PROMETHEUS_URL: http://prometheus:9090
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./fleet/monitoring/grafana:/etc/grafana/provisioning:ro
      - grafana:/var/lib/grafana

volumes:
  fleet:
  worker-login:
  demo-login:
  viewer-login:
  demo-state:
  prometheus:
  grafana:

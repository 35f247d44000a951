# Put POSTGRES_PASSWORD (letters and digits) in docker/.env and your peers in opticdisc.toml, then:
#   docker compose up --detach --scale worker=2
name: opticdisc

x-opticdisc: &opticdisc
  image: opticdisc
  build:
    context: ..
    dockerfile: docker/Dockerfile
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 45s
  tmpfs: [/tmp]
  environment:
    OPTICDISC_DATABASE__URL: postgresql://opticdisc:${POSTGRES_PASSWORD:?set it in docker/.env}@postgres/opticdisc
    OPTICDISC_BROKER__URL: redis://redis:6379/0
    TZ: ${TZ:-UTC}
  volumes:
    - data:/var/lib/opticdisc
    - ./opticdisc.toml:/etc/opticdisc/opticdisc.toml:ro
  networks: [hospital, stores]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  listener:
    <<: *opticdisc
    command: [listen]
    ports: ["${LISTEN_ADDRESS:-127.0.0.1}:11112:11112"]
    cpu_shares: 4096  # receiving outranks analysis
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9464/health')"]
      interval: 30s
      start_period: 30s

  worker:
    <<: *opticdisc
    command: [work]
    mem_limit: 2g
    healthcheck:
      # Whether work moves is the listener's check; this one finds a task process that cannot start.
      test: [CMD-SHELL, "grep -qa 'worker[.]child' /proc/[0-9]*/cmdline"]
      interval: 30s
      start_period: 30s

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: opticdisc
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    # Its log would otherwise quote the values of a failed statement.
    command: [postgres, -c, log_error_verbosity=terse, -c, log_min_error_statement=panic]
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [stores]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, opticdisc]
      interval: 5s

  redis:
    image: redis:7.2
    restart: unless-stopped
    command: [redis-server, --save, ""]  # it only wakes workers
    networks: [stores]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  # A PACS to try it with: docker compose --profile orthanc up
  orthanc:
    profiles: [orthanc]
    image: orthancteam/orthanc:24.12.0
    restart: unless-stopped
    environment:
      ORTHANC__DICOM_AET: PACS
      ORTHANC__DICOM_MODALITIES: '{"opticdisc": ["OPTICDISC", "listener", 11112]}'
      ORTHANC__REGISTERED_USERS: '{"admin": "${POSTGRES_PASSWORD:?set it in docker/.env}"}'
    ports: ["127.0.0.1:8042:8042"]
    volumes: ["orthanc:/var/lib/orthanc/db"]
    networks: [hospital]

networks:
  hospital:
    ipam:
      config: [{subnet: 172.29.112.0/24}]
  stores:
    internal: true

volumes:
  data:
  postgres:
  orthanc:

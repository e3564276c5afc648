# A whole deployment on one Linux machine. See docs/deploying.md.
#
#   deploy/compose/init.sh
#   docker compose up --build --wait
name: bulkhead

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: &logging {driver: local}

x-checks: &checks {interval: 5s, timeout: 5s, retries: 5, start_period: 2m}

services:
  server:
    <<: *confined
    build: .
    command: [server]
    environment:
      BULKHEAD_CONFIG: /etc/bulkhead/server.yaml
      BULKHEAD_DATABASE_FILE: /run/secrets/database-url
      BULKHEAD_MASTER_KEY_FILE: /run/secrets/master-key
      BULKHEAD_OPERATORS_FILE: /run/secrets/operators.yaml
      BULKHEAD_REDIS_FILE: /run/secrets/redis-url
      BULKHEAD_S3_SECRET_ACCESS_KEY_FILE: /run/secrets/s3-key
    secrets: [database-url, master-key, operators.yaml, redis-url, s3-key, tls.crt, tls.key]
    volumes:
      - ./deploy/compose/server.yaml:/etc/bulkhead/server.yaml:ro
      - server:/var/lib/bulkhead
    networks: [storage, sign-in, workers]
    ports: ["127.0.0.1:7700:7700", "127.0.0.1:7702:7702"]
    depends_on:
      oidc: {condition: service_healthy}
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
      s3: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, curl, -fsS, "http://127.0.0.1:7702/readyz"]
    stop_grace_period: 30s

  # Makes the worker's join token, so that the worker needs no way into the database.
  join:
    <<: *confined
    build: .
    restart: "no"
    entrypoint: [sh, -ec]
    command: ["umask 077; bulkhead server join-token --ttl 10m >/var/lib/bulkhead/token"]
    environment:
      BULKHEAD_DATABASE_FILE: /run/secrets/database-url
    secrets: [database-url]
    volumes: ["join:/var/lib/bulkhead"]
    networks: [storage]
    depends_on:
      server: {condition: service_healthy}

  worker:
    build: .
    restart: unless-stopped
    logging: *logging
    command: [worker]
    # It makes namespaces, mounts and cgroups. gVisor is the sandboxes' boundary, and this container is not.
    user: "0:0"
    privileged: true
    cgroup: host
    environment:
      BULKHEAD_CONFIG: /etc/bulkhead/worker.yaml
      # The path names its cgroup on the host, which no other worker may share.
      BULKHEAD_DATA_DIR: /var/lib/bulkhead/${COMPOSE_PROJECT_NAME}
      BULKHEAD_WORKER_JOIN_TOKEN_FILE: /run/join/token
    secrets: [ca.crt]
    volumes:
      - ./deploy/compose/worker.yaml:/etc/bulkhead/worker.yaml:ro
      - join:/run/join:ro
      - worker:/var/lib/bulkhead
    # Its sandboxes end with the container, and so must what it knows of them. gVisor is started from here.
    tmpfs: ["/run/bulkhead:exec"]
    networks: [workers]
    ports: ["127.0.0.1:7703:7703"]
    depends_on:
      join: {condition: service_completed_successfully}
      server: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, curl, -fsS, "http://127.0.0.1:7703/readyz"]
    # worker.drain_timeout, and time to remove the sandboxes.
    stop_grace_period: 3m

  postgres:
    <<: *confined
    image: postgres:17
    user: postgres
    entrypoint: [sh, /etc/bulkhead/postgres.sh]
    environment:
      PGDATA: /var/lib/postgresql/data/cluster
      PGHOST: /tmp
    secrets: [database-password]
    volumes:
      - ./deploy/compose/postgres.sh:/etc/bulkhead/postgres.sh:ro
      - postgres:/var/lib/postgresql/data
    networks: [storage]
    shm_size: 256m
    healthcheck:
      <<: *checks
      test: [CMD, pg_isready, --host=127.0.0.1, --username=bulkhead]
    stop_signal: SIGINT
    stop_grace_period: 1m

  redis:
    <<: *confined
    image: redis:7.2
    user: redis
    # It holds nothing that must last.
    entrypoint: [redis-server, /run/secrets/redis.conf, --save, ""]
    secrets: [redis.conf]
    networks: [storage]
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, "redis-cli ping | grep -q NOAUTH"]

  s3:
    <<: *confined
    image: chrislusf/seaweedfs:4.18
    user: seaweed
    init: true
    entrypoint: [sh, /etc/bulkhead/s3.sh]
    secrets: [s3.json]
    volumes:
      - ./deploy/compose/s3.sh:/etc/bulkhead/s3.sh:ro
      - s3:/data
    networks: [storage]
    healthcheck:
      <<: *checks
      test: [CMD, curl, -fsS, --fail-early, "http://127.0.0.1:8888/buckets/bulkhead/", "http://127.0.0.1:8333/healthz"]
    stop_grace_period: 30s

  oidc:
    <<: *confined
    build: deploy/compose/oidc
    init: true
    environment:
      ISSUER: http://oidc.localhost:7701
      REDIRECT_URI: https://localhost:7700/auth/callback/platform/compose
    secrets: [oidc-client-secret, oidc-signing.key, operator-password]
    networks:
      # An issuer has one URL. Browsers take this name for loopback, and the server finds the container by it.
      sign-in: {aliases: [oidc.localhost]}
    ports: ["127.0.0.1:7701:7701"]
    healthcheck:
      <<: *checks
      test: [CMD, node, -e, "fetch('http://127.0.0.1:7701/jwks').then((reply) => process.exit(reply.ok ? 0 : 1))"]

networks:
  storage: {internal: true}
  sign-in:
  workers:

volumes:
  join:
  postgres:
  s3:
  server:
  worker:

secrets:
  ca.crt: {file: deploy/compose/secrets/ca.crt}
  database-password: {file: deploy/compose/secrets/database-password}
  database-url: {file: deploy/compose/secrets/database-url}
  master-key: {file: deploy/compose/secrets/master-key}
  oidc-client-secret: {file: deploy/compose/secrets/oidc-client-secret}
  oidc-signing.key: {file: deploy/compose/secrets/oidc-signing.key}
  operator-password: {file: deploy/compose/secrets/operator-password}
  operators.yaml: {file: deploy/compose/secrets/operators.yaml}
  redis-url: {file: deploy/compose/secrets/redis-url}
  redis.conf: {file: deploy/compose/secrets/redis.conf}
  s3-key: {file: deploy/compose/secrets/s3-key}
  s3.json: {file: deploy/compose/secrets/s3.json}
  tls.crt: {file: deploy/compose/secrets/tls.crt}
  tls.key: {file: deploy/compose/secrets/tls.key}

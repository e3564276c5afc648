#!/bin/sh
# Runs Postgres. The image's own entrypoint would make Bulkhead's role a superuser, which row-level security ignores.
set -eu

# It is made aside, so that an interrupted first start leaves no half of a cluster.
if [ ! -d "$PGDATA" ]; then
  rm -rf "$PGDATA.new"
  initdb --pgdata="$PGDATA.new" --encoding=UTF8 --locale=C --data-checksums --auth-local=peer --auth-host=scram-sha-256
  echo 'host bulkhead bulkhead all scram-sha-256' >>"$PGDATA.new/pg_hba.conf"
  postgres --single -D "$PGDATA.new" -c exit_on_error=on -c log_min_error_statement=panic postgres <<END
CREATE ROLE bulkhead LOGIN PASSWORD '$(cat /run/secrets/database-password)'
CREATE DATABASE bulkhead OWNER bulkhead
END
  mv "$PGDATA.new" "$PGDATA"
fi
exec postgres -c listen_addresses='*' -k "$PGHOST"

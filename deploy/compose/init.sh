#!/usr/bin/env bash
# Makes the secrets and the certificate that docker-compose.yml needs. Those that exist are kept.
set -euo pipefail
cd "$(dirname "$0")"
command -v openssl >/dev/null || { echo "error: this needs openssl" >&2; exit 1; }

# Compose mounts each file with its owner and mode, and every container has its own user.
# So the files are readable, and the directory is what keeps others out.
umask 022
install -d -m 0700 secrets
chmod a+r server.yaml worker.yaml postgres.sh s3.sh
cd secrets

# keep FILE COMMAND... saves what the command prints, unless the file exists.
keep() {
  [ -s "$1" ] || { "${@:2}" >"$1.new" && mv "$1.new" "$1"; }
}

keep master-key openssl rand -base64 32
for name in database-password oidc-client-secret operator-password redis-password s3-key; do
  keep "$name" openssl rand -hex 20
done
keep oidc-signing.key openssl genpkey -quiet -algorithm RSA -pkeyopt rsa_keygen_bits:2048

keep database-url echo "postgres://bulkhead:$(<database-password)@postgres/bulkhead?sslmode=disable"
keep redis-url echo "redis://:$(<redis-password)@redis:6379"
keep redis.conf echo "requirepass $(<redis-password)"
keep s3.json cat <<END
{"identities": [{
  "name": "bulkhead",
  "credentials": [{"accessKey": "bulkhead", "secretKey": "$(<s3-key)"}],
  "actions": ["Read:bulkhead", "Write:bulkhead", "List:bulkhead"]
}]}
END
keep operators.yaml cat <<END
- name: compose
  url: http://oidc.localhost:7701
  audience: bulkhead
  client_id: bulkhead
  client_secret: "$(<oidc-client-secret)"
  rules:
    - {claims: {sub: operator}, role: operator}
END

# The authority's key is thrown away, so trusting ca.crt trusts this one certificate and no other.
if [ ! -s tls.crt ]; then
  trap 'rm -f ca.key' EXIT
  new=(openssl req -config /dev/null -x509 -days 825 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256)
  complaint=$(
    "${new[@]}" -subj '/CN=Bulkhead Compose authority' -keyout ca.key -out ca.crt \
      -addext basicConstraints=critical,CA:TRUE,pathlen:0 -addext keyUsage=critical,keyCertSign 2>&1 &&
      "${new[@]}" -subj /CN=localhost -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt \
        -addext subjectAltName=DNS:localhost,DNS:server,IP:127.0.0.1 -addext extendedKeyUsage=serverAuth 2>&1
  ) || { echo "$complaint" >&2; exit 1; }
  chmod a+r tls.key
fi

cat <<END
Next, run: docker compose up --build --wait
Then open https://localhost:7700 and sign in as "operator", with the password in
$PWD/operator-password
END

# The account that comes with a tenant; in `bulkhead dev` it is called dev.
# Left out, it would count as drift, and --prune would delete it.
default:
  policies: [default, build]

support-agent:
  tier: assurance
  policies: [support]

# Runs `bulkhead apply` in CI.
deploy:
  tier: assurance
  policies: ["*"]
  scopes: [policies:read, policies:write, access:read, usage:read, customers:write]

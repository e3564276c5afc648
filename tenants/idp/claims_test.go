package idp

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAMachinesTokenIsNoPersons(t *testing.T) {
	assert.True(t, Claims{"sub": "auth0|1", "client_id": "app"}.IsPerson())
	for issuer, claims := range map[string]Claims{
		"RFC 9068":             {"sub": "app", "client_id": "app"},
		"Auth0":                {"sub": "app@clients", "gty": "client-credentials"},
		"Auth0 under RFC 9068": {"sub": "app@clients", "client_id": "app"},
		"Okta":                 {"sub": "app", "cid": "app"},
		"Entra":                {"sub": "1", "oid": "1", "tid": "2"},
		"Keycloak":             {"sub": "1", "preferred_username": "service-account-app"},
		"Kubernetes":           {"sub": "system:serviceaccount:default:app"},
		"GitHub Actions":       {"sub": "repo:a/b", "run_id": "1"},
	} {
		assert.False(t, claims.IsPerson(), issuer)
	}
}

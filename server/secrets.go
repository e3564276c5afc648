package server

import (
	"context"
	"net/http"
	"net/url"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

func (s *Server) secretRoutes() {
	restRoute(s, route{pattern: "PUT /v1/secrets/{name}", id: "put-secret", summary: "Create or rotate a secret", description: waitsForWorkers},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			Named
			Body sdk.SecretRequest
		}) (*sdk.Secret, error) {
			return s.Sessions.PutSecret(ctx, caller, in.Name, in.Body)
		})
	listRoute(s, route{pattern: "GET /v1/secrets", id: "list-secrets", summary: "List secrets, without their values"}, s.Tenants.ListSecrets)
	namedRoute(s, route{pattern: "GET /v1/secrets/{name}", id: "get-secret", summary: "Get a secret, without its value"}, s.Tenants.GetSecret)
	namedRoute(s, route{pattern: "DELETE /v1/secrets/{name}", id: "revoke-secret", summary: "Revoke a secret", description: waitsForWorkers}, s.Sessions.RevokeSecret)

	// An upstream finds the keys of a tenant's identity tokens as it would any OIDC issuer's.
	s.mux.HandleFunc("GET /identity/{tenant}/jwks.json", func(w http.ResponseWriter, r *http.Request) {
		if keys, err := s.Tenants.IdentityKeys(r.Context(), r.PathValue("tenant")); err != nil {
			s.writeProblem(w, r, err)
		} else {
			door.WriteJSON(w, http.StatusOK, keys)
		}
	})
	s.mux.HandleFunc("GET /identity/{tenant}/.well-known/openid-configuration", func(w http.ResponseWriter, r *http.Request) {
		issuer := s.Tenants.IdentityIssuer(url.PathEscape(r.PathValue("tenant")))
		door.WriteJSON(w, http.StatusOK, map[string]any{
			"issuer": issuer, "jwks_uri": issuer + "/jwks.json", "id_token_signing_alg_values_supported": []string{"ES256"},
			"response_types_supported": []string{"id_token"}, "subject_types_supported": []string{"public"},
		})
	})
}

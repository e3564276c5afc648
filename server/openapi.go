package server

import (
	"encoding/json"
	"net/http"
	"reflect"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
)

func apiConfig() huma.Config {
	config := huma.DefaultConfig("Bulkhead", "1")
	// huma's own pages load from a CDN, and its hook adds $schema to every reply.
	config.OpenAPIPath, config.DocsPath, config.SchemasPath, config.CreateHooks = "", "", "", nil
	config.RejectUnknownQueryParameters = true
	config.Info.Description = "Sandboxes for AI agents. Errors are RFC 9457 problem documents with a stable `code`."
	config.Info.License = &huma.License{Name: "Apache-2.0", Identifier: "Apache-2.0"}
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"bearer": {
		Type: "http", Scheme: "bearer",
		Description: "An API key, a task token, a sign-in or an OIDC token. The header " + sdk.TenantHeader +
			" names the tenant, which a token from a tenant's own issuer needs, as does a person who is in several.",
	}}
	config.Security = []map[string][]string{{"bearer": {}}}
	config.Components.Schemas.RegisterTypeAlias(reflect.TypeFor[humaProblem](), reflect.TypeFor[sdk.Problem]())
	return config
}

// OpenAPI returns the API's description, as it is served and committed.
func (s *Server) OpenAPI() ([]byte, error) {
	document, err := json.MarshalIndent(s.rest.OpenAPI(), "", "  ")
	return append(document, '\n'), err
}

func (s *Server) serveOpenAPI() http.HandlerFunc {
	describe := sync.OnceValues(s.OpenAPI)
	return func(w http.ResponseWriter, r *http.Request) {
		document, err := describe()
		if err != nil {
			s.writeProblem(w, r, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = door.StallWriter{ResponseWriter: w}.Write(document)
	}
}

// binary describes a body of raw bytes.
func binary(mediaType string) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{mediaType: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}}
}

// content describes a body that holds a Value, or one on each line.
func content[Value any](s *Server, mediaType string) map[string]*huma.MediaType {
	schema := s.rest.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[Value](), true, "")
	return map[string]*huma.MediaType{mediaType: {Schema: schema}}
}

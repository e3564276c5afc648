package sdk

import (
	"maps"
	"net/http"
)

// MCPPath is where a server speaks the Model Context Protocol, to a task token.
const MCPPath = "/mcp"

// MCP returns what an MCP client needs: the endpoint, and an HTTP client that signs in to it.
func (c *Client) MCP() (endpoint string, _ *http.Client) {
	// A redirect would take the credential elsewhere.
	return c.url + MCPPath, &http.Client{Transport: signedIn{c}, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

type signedIn struct{ client *Client }

func (s signedIn) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	maps.Copy(r.Header, s.client.header())
	if transport := s.client.HTTP.Transport; transport != nil {
		return transport.RoundTrip(r)
	}
	return http.DefaultTransport.RoundTrip(r)
}

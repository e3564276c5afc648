package deploy

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// page is where a request ended, after any redirects.
type page struct {
	url    *url.URL
	status int
	body   string
}

func get(t *testing.T, client *http.Client, address string) page {
	t.Helper()
	return send(t, client, http.MethodGet, address, "", http.Header{})
}

// post submits a form from the page at to.
func post(t *testing.T, client *http.Client, to *url.URL, form url.Values) page {
	t.Helper()
	return send(t, client, http.MethodPost, to.String(), form.Encode(), http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "Origin": {to.Scheme + "://" + to.Host}})
}

func send(t *testing.T, client *http.Client, method, address, body string, header http.Header) page {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(body))
	require.NoError(t, err)
	request.Header = header
	reply, err := client.Do(request)
	require.NoError(t, err)
	defer reply.Body.Close()
	content, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	return page{reply.Request.URL, reply.StatusCode, string(content)}
}

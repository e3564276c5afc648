package server

import (
	"net/http"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
)

// maxHeaders covers the request line too.
const maxHeaders = 64 << 10

func checkHead(r *http.Request) error {
	size := len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	if size > maxHeaders {
		return problem.New(sdk.CodeHeadersTooLarge, "the URL and headers are %d bytes, over the limit of %d", size, maxHeaders)
	}
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return problem.New(sdk.CodeUnsupportedEncoding, "Content-Encoding is not supported; send the body as it is")
	}
	return door.CheckQuery(r)
}

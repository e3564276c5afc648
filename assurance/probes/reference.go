package probes

import (
	_ "embed"
	"sync"

	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

//go:embed reference.yaml
var referenceSource []byte

var referencePolicy = sync.OnceValue(func() tenants.Parsed {
	parsed, err := tenants.Parse("reference.yaml", referenceSource)
	if err != nil {
		panic(err)
	}
	return parsed
})

// What the reference policy allows.
const (
	api      = "https://" + wire.CanaryHost
	other    = "https://other.canary.test"
	document = api + "/documents/1"
	stream   = "stream.canary.test:5432"
	token    = "Bearer ${CANARY_TOKEN}"
)

package daemon

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/config"
)

// renewable reads a certificate again every so often, so that renewing it takes no restart.
type renewable struct {
	files config.TLS
	log   *slog.Logger

	mu      sync.Mutex
	current *tls.Certificate
	read    time.Time
}

func (r *renewable) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.read) < 5*time.Second {
		return r.current, nil
	}
	fresh, err := tls.LoadX509KeyPair(r.files.Cert, r.files.Key)
	if err == nil {
		r.current = &fresh
	} else if r.current == nil {
		return nil, fmt.Errorf("tls: %w", err)
	} else {
		r.log.Warn("cannot read the certificate again, so the last one stays", "error", err)
	}
	r.read = time.Now()
	return r.current, nil
}

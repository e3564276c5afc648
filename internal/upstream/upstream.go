// Package upstream is a stand-in for the internet on loopback, for tests, benchmarks
// and examples. A deployment reaches it only through the names that it pins.
package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/authority"
)

// Server answers for its hosts over HTTPS, HTTP and plain TCP, each on a port of its own.
type Server struct {
	// Config is the gateway's section of a deployment's configuration.
	Config string
	// Root is the authority of its certificates, in PEM.
	Root []byte
	// TCP is what host:5432 leads to. It is for the caller to accept from.
	TCP net.Listener
	web *http.Server
}

// Start serves the hosts, and writes its root into dir.
func Start(dir string, handler http.Handler, hosts ...string) (*Server, error) {
	root, rootKey, errRoot := authority.NewRoot("upstream")
	cert, key, errCert := authority.NewIntermediate(root, rootKey, 24*time.Hour)
	issuer, errIssuer := authority.NewIssuer(cert, key)
	s := &Server{Root: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root})}
	rootPath := filepath.Join(dir, "upstream.pem")
	err := cmp.Or(errRoot, errCert, errIssuer, os.WriteFile(rootPath, s.Root, 0o644))
	s.Config = "gateway:\n  trust: [" + rootPath + "]\n  upstreams:\n"
	listeners := map[int]net.Listener{}
	for _, port := range []int{443, 80, 5432} {
		if err == nil {
			listeners[port], err = net.Listen("tcp", "127.0.0.1:0")
		}
		if err != nil {
			return nil, err
		}
		for _, host := range hosts {
			s.Config += fmt.Sprintf("    %q: %q\n", net.JoinHostPort(host, strconv.Itoa(port)), listeners[port].Addr())
		}
	}
	s.TCP, s.web = listeners[5432], &http.Server{
		Handler: handler, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			// One host has a certificate for another, to be refused.
			return issuer.Leaf(strings.TrimPrefix(hello.ServerName, "impostor."))
		}},
	}
	plain := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	s.web.RegisterOnShutdown(func() { _ = plain.Close() })
	go func() { _ = s.web.ServeTLS(listeners[443], "", "") }()
	go func() { _ = plain.Serve(listeners[80]) }()
	return s, nil
}

// Close breaks every connection.
func (s *Server) Close() {
	expired, cancel := context.WithCancel(context.Background())
	cancel()
	_, _, _ = s.web.Shutdown(expired), s.web.Close(), s.TCP.Close()
}

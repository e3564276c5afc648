package ui

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/bulkhead-sandbox/bulkhead/server/door"
)

//go:embed assets
var assetFiles embed.FS

// assetVersion changes with any asset, so that browsers can keep them for good.
var assetVersion = sync.OnceValue(func() string {
	sum := sha256.New()
	_ = fs.WalkDir(assetFiles, ".", func(name string, _ fs.DirEntry, _ error) error {
		content, _ := assetFiles.ReadFile(name)
		fmt.Fprintf(sum, "%s %x\n", name, sha256.Sum256(content))
		return nil
	})
	return fmt.Sprintf("%.6x", sum.Sum(nil))
})

func asset(name string) string { return "/assets/" + assetVersion() + "/" + name }

var (
	assetTypes = map[string]string{".css": "text/css", ".js": "text/javascript", ".mjs": "text/javascript", ".svg": "image/svg+xml", "": "text/plain"}
	compressed sync.Map
)

func serveAsset(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	content, err := assetFiles.ReadFile("assets/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", assetTypes[path.Ext(name)]+"; charset=utf-8")
	if w.Header().Set("Vary", "Accept-Encoding"); r.PathValue("version") == assetVersion() {
		w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
	}
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		packed, known := compressed.Load(name)
		if !known {
			var buffer bytes.Buffer
			packer := gzip.NewWriter(&buffer)
			_, _ = packer.Write(content) // a buffer never fails
			_ = packer.Close()
			packed, _ = compressed.LoadOrStore(name, buffer.Bytes())
		}
		content = packed.([]byte)
		w.Header().Set("Content-Encoding", "gzip")
	}
	_, _ = door.StallWriter{ResponseWriter: w}.Write(content)
}

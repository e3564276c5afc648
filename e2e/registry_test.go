package e2e

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	staticlayer "github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// depot is the registry at registry.test. What is under private/ needs the login robot:hush.
type depot struct {
	t *testing.T
	// direct is a way in that needs no login, for pushes and as a mirror.
	direct *httptest.Server
	// busy is how many more requests get a 429.
	busy atomic.Int32
}

func newDepot(t *testing.T) *depot {
	stored := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	d := &depot{t: t, direct: httptest.NewServer(stored)}
	t.Cleanup(d.direct.Close)
	internet.serve().HandleFunc("registry.test/", func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		if d.busy.Add(-1) >= 0 {
			w.WriteHeader(http.StatusTooManyRequests)
		} else if user+":"+password != "robot:hush" && (r.URL.Path == "/v2/" || strings.HasPrefix(r.URL.Path, "/v2/private/")) {
			w.Header().Set("WWW-Authenticate", `Basic realm="depot"`)
			w.WriteHeader(http.StatusUnauthorized)
		} else {
			stored.ServeHTTP(w, r)
		}
	})
	return d
}

func (d *depot) host() string { return strings.TrimPrefix(d.direct.URL, "http://") }

// push returns the image's digest.
func (d *depot) push(tag string, image v1.Image) string {
	d.t.Helper()
	require.NoError(d.t, remote.Write(must(name.ParseReference(d.host()+"/"+tag))(d.t), image))
	return must(image.Digest())(d.t).String()
}

func (d *depot) pulls(layer v1.Layer) (count int) {
	digest := must(layer.Digest())(d.t).String()
	return len(slices.DeleteFunc(internet.saw(), func(line string) bool { return !strings.HasSuffix(line, "/blobs/"+digest) }))
}

// tarOf takes names and contents. A name that ends in / is a directory, and content that starts with -> a link.
func tarOf(pairs ...string) []byte {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for pair := range slices.Chunk(pairs, 2) {
		header := &tar.Header{Name: pair[0], Mode: 0o755, Size: int64(len(pair[1]))}
		if target, linked := strings.CutPrefix(pair[1], "->"); linked {
			header.Typeflag, header.Linkname, header.Size = tar.TypeSymlink, target, 0
		}
		_ = archive.WriteHeader(header)
		_, _ = io.WriteString(archive, pair[1][:header.Size])
	}
	_ = archive.Close()
	return packed.Bytes()
}

func layerOf(pairs ...string) v1.Layer {
	return staticlayer.NewLayer(tarOf(pairs...), types.OCIUncompressedLayer)
}

func imageOf(t *testing.T, config v1.Config, layers ...v1.Layer) v1.Image {
	image := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config}))(t)
	return must(mutate.AppendLayers(image, layers...))(t)
}

func tool(t *testing.T, name string) string { return must(filepath.Abs("../bin/tools/" + name))(t) }

// busybox is a layer with those of its programs, and nothing else.
func busybox(t *testing.T, programs string) v1.Layer {
	files := []string{"bin/", "", "bin/busybox", string(must(os.ReadFile(tool(t, "busybox")))(t))}
	for program := range strings.FieldsSeq(programs) {
		files = append(files, "bin/"+program, "->busybox")
	}
	return layerOf(files...)
}

func (c *company) build(name string, request sdk.BuildRequest) (template *sdk.Template, log string, _ error) {
	var written strings.Builder
	request.Template = name
	template, err := c.owner.BuildTemplate(c.t.Context(), request, &written)
	return template, written.String(), err
}

func (c *company) template(name string, source sdk.TemplateSource) *sdk.Template {
	c.t.Helper()
	template, log, err := c.build(name, sdk.BuildRequest{TemplateSource: source})
	require.NoError(c.t, err, log)
	return template
}

func (c *company) upload(content []byte) string {
	c.t.Helper()
	return must(c.owner.Upload(c.t.Context(), bytes.NewReader(content)))(c.t).Digest
}

package workers

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"

	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// serverBlobs moves bulk data to and from any server, on connections of its own.
type serverBlobs struct{ *worker }

// each tries the servers until one answers, even with a refusal.
func (b serverBlobs) each(ctx context.Context, path string, try func(url string) error) (err error) {
	for _, i := range rand.Perm(len(b.ServerURLs)) {
		if err = try(b.ServerURLs[i] + wire.BlobPath + path); err == nil || ctx.Err() != nil || wire.IsReported(err) {
			break
		}
	}
	return err
}

func (b serverBlobs) get(ctx context.Context, path string) (body io.ReadCloser, _ error) {
	err := b.each(ctx, path, func(url string) (err error) {
		body, err = b.Dialer.Transfer(ctx, http.MethodGet, url, nil)
		return err
	})
	return body, err
}

// put calls write once for each try.
func (b serverBlobs) put(ctx context.Context, path string, write func(io.Writer) error) (stored wire.Stored, _ error) {
	err := b.each(ctx, path, func(url string) error {
		content, writer := io.Pipe()
		written := make(chan error, 1)
		go func() {
			err := write(writer)
			written <- err
			writer.CloseWithError(err)
		}()
		body, err := b.Dialer.Transfer(ctx, http.MethodPut, url, content)
		_ = content.Close()
		if failed := <-written; wire.IsReported(failed) {
			return failed
		} else if err != nil {
			return err
		}
		defer body.Close()
		return wire.Decode(body, &stored)
	})
	return stored, err
}

func statePath(ref wire.Ref, part string) string {
	return fmt.Sprintf("%s/%s", ref.Path(), url.PathEscape(part))
}

// Layer implements images.Server.
func (b serverBlobs) Layer(ctx context.Context, tenantID, imageID, blobID string) (io.ReadCloser, error) {
	return b.get(ctx, "/layers/"+tenantID+"/"+imageID+"/"+blobID)
}

// Base implements images.Server.
func (b serverBlobs) Base(ctx context.Context, digest string) (io.ReadCloser, error) {
	return b.get(ctx, "/bases/"+digest)
}

// Login implements images.Server.
func (b serverBlobs) Login(ctx context.Context, tenantID, imageID string) (login wire.Login, _ error) {
	err := b.lanes[tunnel.Control].call(ctx, "/login", wire.LoginRequest{TenantID: tenantID, ImageID: imageID}, &login)
	return login, err
}

// serveBase hands the base image to the server, for workers that have another.
func (w *worker) serveBase(response *wire.Response, _ *http.Request) error {
	archive, err := os.Open(w.Layout.Runtime.BaseImage())
	if err != nil {
		return err
	}
	defer archive.Close()
	return response.Relay(archive)
}

// serveFetch answers once an image is ready.
func (w *worker) serveFetch(r *http.Request, fetch wire.Fetch) (packages []wire.Package, _ error) {
	ctx, cancel := w.withFetchTimeout(r.Context())
	defer cancel()
	image, err := w.images.Get(ctx, fetch.TenantID, fetch.Image, "")
	if err == nil {
		defer image.Release()
		if fetch.Packages {
			packages, err = image.Packages(ctx)
		}
	}
	if err != nil {
		return nil, wire.Errorf(wire.CodeImageUnavailable, "%.1000s", err)
	}
	return packages, nil
}

func (w *worker) withFetchTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, w.FetchTimeout, fmt.Errorf("it was not fetched within %s", w.FetchTimeout))
}

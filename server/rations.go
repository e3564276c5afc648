package server

import (
	"context"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// ration bounds what one kind of call on one tunnel can have of a server at once, since a worker may have been taken over.
type ration struct {
	bytes *semaphore.Weighted
	// A call counts as its length, and as least if it is shorter. A longer one than most is cut off.
	least, most int64
}

func newRation(calls, least, most int64) ration {
	return ration{semaphore.NewWeighted(calls * least), least, most}
}

func (ration ration) apply(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size := min(max(r.ContentLength, ration.least), ration.most)
		// Only a call whose body has been read learns of a hang-up, so its wait needs an end of its own.
		waiting, cancel := context.WithTimeout(r.Context(), 15*time.Second)
		defer cancel()
		if r.ContentLength < 0 || ration.bytes.Acquire(waiting, size) != nil {
			wire.Handler(func(*wire.Response, *http.Request) error {
				return wire.Errorf(wire.CodeUnavailable, "the worker has too many calls under way")
			}).ServeHTTP(w, r)
			return
		}
		defer ration.bytes.Release(size)
		r.Body = http.MaxBytesReader(w, r.Body, ration.most)
		next.ServeHTTP(w, r)
	})
}

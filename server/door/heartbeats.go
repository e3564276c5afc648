package door

import (
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// WithHeartbeats sends events until the last, and fills each silence, so that
// proxies keep the stream open and clients can tell a quiet one from a dead one.
func WithHeartbeats[Event any](send func(Event) error, heartbeat Event, next func() (event Event, last bool)) error {
	var turn sync.Mutex
	var timer *time.Timer
	finished := false
	sendInTurn := func(event Event, last bool) error {
		turn.Lock()
		defer turn.Unlock()
		if finished {
			return nil
		}
		err := send(event)
		if finished = last || err != nil; finished {
			timer.Stop()
		} else {
			timer.Reset(sdk.HeartbeatInterval)
		}
		return err
	}
	turn.Lock()
	timer = time.AfterFunc(sdk.HeartbeatInterval, func() { _ = sendInTurn(heartbeat, false) })
	turn.Unlock()
	for {
		event, last := next()
		if err := sendInTurn(event, last); err != nil || last {
			return err
		}
	}
}

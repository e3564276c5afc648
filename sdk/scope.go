package sdk

import (
	"context"
	"time"
)

// releaseTimeout stands in for the caller's context, which a release outlasts.
const releaseTimeout = 30 * time.Second

// WithSession calls use with a new, running session, and releases that however use ends,
// even by a panic. A failure to release it is returned only if nothing else failed.
func (c *Client) WithSession(ctx context.Context, wanted SessionRequest, use func(*Session) error) (err error) {
	created, err := c.CreateSession(ctx, wanted)
	if err != nil {
		return err
	}
	// Before the wait, or a session that was given up in the queue would later run for nobody.
	defer func() {
		if _, failure := c.ReleaseSession(ctx, created.ID); err == nil {
			err = failure
		}
	}()
	session, err := c.AwaitSession(ctx, created)
	if err != nil {
		return err
	}
	return use(session)
}

// ReleaseSession is DeleteSession for a defer: it works after ctx has been cancelled,
// and leaves a quarantined session as it is.
func (c *Client) ReleaseSession(ctx context.Context, id string) (quarantined bool, _ error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	// An owner's delete would go through, and destroy what a kill has kept for inspection.
	if current, err := c.GetSession(ctx, id); err == nil && current.State == StateQuarantined {
		return true, nil
	}
	err := c.DeleteSession(ctx, id)
	if HasCode(err, CodeSessionQuarantined) {
		return true, nil
	}
	return false, err
}

package wire

// JoinPath is where a worker exchanges a join token, sent as its bearer, for an identity.
const JoinPath = "/worker/v1/join"

// WorkerSecretPrefix starts the secret that is a worker's identity.
const WorkerSecretPrefix = "bhw"

// Join introduces a new worker.
type Join struct {
	Name   string `json:"name"`
	Secret string `json:"secret"`
	// Architecture is as Go names it. An older worker sends none.
	Architecture string `json:"architecture,omitempty"`
}

// Joined is the reply.
type Joined struct {
	ID   string `json:"id"`
	Pool string `json:"pool"`
}

// ErrRevoked tells a worker that its identity has ended for good.
var ErrRevoked = Errorf(CodeRevoked, "this worker has been revoked")

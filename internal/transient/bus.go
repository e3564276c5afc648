// Package transient holds what servers share and can afford to lose: wake-ups and the
// counts behind rate limits. Each works within one process, and with Redis across several.
package transient

import "sync"

// maxTopics bounds the memory of topics that are waited for and never woken.
const maxTopics = 100_000

// Bus carries wake-ups. One can be lost or spurious, so whoever waits also polls SQL.
// The zero value works within this process.
type Bus struct {
	mu      sync.Mutex
	waiting map[topic]chan struct{}
	always  map[string]func(subject string)
	// relay passes a wake-up to the other servers, without waiting.
	relay func(topic)
}

type topic struct{ kind, subject string }

// Next returns a channel that closes at the topic's next wake-up.
func (b *Bus) Next(kind, subject string) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting == nil || len(b.waiting) >= maxTopics {
		for _, waiting := range b.waiting {
			close(waiting)
		}
		b.waiting = map[topic]chan struct{}{}
	}
	t := topic{kind, subject}
	if b.waiting[t] == nil {
		b.waiting[t] = make(chan struct{})
	}
	return b.waiting[t]
}

// On sets the function that hears every wake-up of a kind. It must not block.
func (b *Bus) On(kind string, hear func(subject string)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.always == nil {
		b.always = map[string]func(string){}
	}
	b.always[kind] = hear
}

// Wake has reached this server's listeners when it returns.
func (b *Bus) Wake(kind, subject string) {
	t := topic{kind, subject}
	if b.deliver(t); b.relay != nil {
		b.relay(t)
	}
}

func (b *Bus) deliver(t topic) {
	b.mu.Lock()
	waiting, hear := b.waiting[t], b.always[t.kind]
	delete(b.waiting, t)
	b.mu.Unlock()
	if waiting != nil {
		close(waiting)
	}
	if hear != nil {
		hear(t.subject)
	}
}

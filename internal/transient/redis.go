package transient

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	channel = "bulkhead:wake"
	// patience is the most that a request waits for Redis.
	patience = 250 * time.Millisecond
)

// Redis is a Limiter for all servers, and joins their buses. While it cannot be
// reached, nothing waits for it, and each server counts for itself.
type Redis struct {
	Bus
	client   *redis.Client
	log      *slog.Logger
	origin   string
	outgoing chan topic
	down     atomic.Bool
	local    Counter
}

// NewRedis takes a redis:// or rediss:// URL, and does not connect yet. Nil roots are the system's.
func NewRedis(url string, roots *x509.CertPool, log *slog.Logger) (*Redis, error) {
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, errors.New("redis must be a URL such as redis://:password@host:6379/0") // the cause could quote a password
	}
	// A retry could count a request twice.
	options.ContextTimeoutEnabled, options.MaxRetries, options.DialerRetries = true, -1, 1
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	if options.TLSConfig != nil {
		options.TLSConfig.RootCAs, options.TLSConfig.MinVersion = roots, tls.VersionTLS12
	}
	quiet()
	r := &Redis{client: redis.NewClient(options), log: log, origin: rand.Text(), outgoing: make(chan topic, 4096)}
	r.relay = func(t topic) {
		select {
		case r.outgoing <- t:
		default:
		}
	}
	return r, nil
}

// quiet stops the library from writing a line of its own for each failed dial.
var quiet = sync.OnceFunc(logging.Disable)

// Up reports whether Redis answered the last call.
func (r *Redis) Up() bool { return !r.down.Load() }

func (r *Redis) note(err error) {
	if was := r.down.Swap(err != nil); err != nil && !was {
		r.log.Warn("Redis is out of reach; this server polls, and counts requests by itself", "error", err)
	} else if err == nil && was {
		r.log.Info("Redis is back")
	}
}

// Run carries wake-ups until ctx ends.
func (r *Redis) Run(ctx context.Context) {
	defer r.client.Close()
	subscription := r.client.Subscribe(ctx, channel)
	defer subscription.Close()
	go func() {
		for message := range subscription.Channel() {
			if parts := strings.SplitN(message.Payload, " ", 3); len(parts) == 3 && parts[0] != r.origin {
				r.deliver(topic{parts[1], parts[2]})
			}
		}
	}()
	for checks := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-checks:
			r.send(ctx, func(pipe redis.Pipeliner) { pipe.Ping(ctx) })
		case first := <-r.outgoing:
			topics := map[topic]bool{first: true}
			for range len(r.outgoing) {
				topics[<-r.outgoing] = true
			}
			if r.Up() {
				r.send(ctx, func(pipe redis.Pipeliner) {
					for t := range topics {
						pipe.Publish(ctx, channel, r.origin+" "+t.kind+" "+t.subject)
					}
				})
			}
		}
	}
}

func (r *Redis) send(ctx context.Context, fill func(redis.Pipeliner)) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	pipe := r.client.Pipeline()
	fill(pipe)
	_, err := pipe.Exec(ctx)
	r.note(err)
}

// spend takes a limit and a window in milliseconds for each key.
var spend = redis.NewScript(`
for i, key in ipairs(KEYS) do
  local used, left = tonumber(redis.call('GET', key) or 0), redis.call('PTTL', key)
  if used >= tonumber(ARGV[2*i-1]) then
    return {i-1, used, left > 0 and left or tonumber(ARGV[2*i])}
  end
end
for i, key in ipairs(KEYS) do
  if redis.call('INCR', key) == 1 then redis.call('PEXPIRE', key, ARGV[2*i]) end
end
return {}`)

// Spend implements Limiter.
func (r *Redis) Spend(ctx context.Context, allowances []Allowance) *Excess {
	if !r.Up() {
		return r.local.Spend(ctx, allowances)
	}
	var keys []string
	var bounds []any
	for _, allowance := range allowances {
		keys, bounds = append(keys, "bulkhead:rate:"+allowance.Key), append(bounds, allowance.Limit, allowance.Window.Milliseconds())
	}
	// A caller who hangs up must not pass for an outage.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	over, err := spend.Run(ctx, r.client, keys, bounds...).Int64Slice()
	if err != nil {
		r.note(err)
		return r.local.Spend(ctx, allowances)
	} else if len(over) != 3 || over[0] < 0 || over[0] >= int64(len(keys)) {
		return nil
	}
	return &Excess{int(over[0]), over[1], time.Duration(over[2]) * time.Millisecond}
}

package transient

import (
	"context"
	"maps"
	"sync"
	"time"
)

// Allowance is how many times something may happen in a window, which begins with the first.
type Allowance struct {
	Key    string
	Limit  int64
	Window time.Duration
}

// Excess names an allowance that is used up.
type Excess struct {
	Index int
	Used  int64
	Left  time.Duration
}

// Limiter spends one of each allowance, or else spends none and says why.
type Limiter interface {
	Spend(context.Context, []Allowance) *Excess
}

// Counter is a Limiter in this process's memory.
type Counter struct {
	mu      sync.Mutex
	windows map[string]window
	swept   time.Time
}

type window struct {
	ends time.Time
	used int64
}

// Spend implements Limiter.
func (c *Counter) Spend(_ context.Context, allowances []Allowance) *Excess {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if c.windows == nil {
		c.windows = map[string]window{}
	}
	if now.Sub(c.swept) > time.Minute {
		maps.DeleteFunc(c.windows, func(_ string, w window) bool { return now.After(w.ends) })
		c.swept = now
	}
	counted := map[string]window{}
	for i, allowance := range allowances {
		w := c.windows[allowance.Key]
		if !now.Before(w.ends) {
			w = window{ends: now.Add(allowance.Window)}
		}
		if w.used >= allowance.Limit {
			return &Excess{i, w.used, w.ends.Sub(now)}
		}
		w.used++
		counted[allowance.Key] = w
	}
	maps.Copy(c.windows, counted)
	return nil
}

// Spent says whether an allowance is used up, and spends nothing.
func (c *Counter) Spent(allowance Allowance) *Excess {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.windows[allowance.Key]; w.used >= allowance.Limit && time.Now().Before(w.ends) {
		return &Excess{Used: w.used, Left: time.Until(w.ends)}
	}
	return nil
}

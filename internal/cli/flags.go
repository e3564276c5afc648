package cli

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// pairs is a repeatable NAME=VALUE flag. Unlike pflag's own, it does not read
// commas and quotes as syntax.
type pairs struct{ values *map[string]string }

func (p pairs) Set(pair string) error {
	name, value, ok := strings.Cut(pair, "=")
	if !ok || name == "" {
		return errors.New("it must be NAME=VALUE")
	}
	if *p.values == nil {
		*p.values = map[string]string{}
	}
	(*p.values)[name] = value
	return nil
}

func (pairs) String() string { return "" }
func (pairs) Type() string   { return "NAME=VALUE" }

// filled is a string flag that refuses "", so that an unset shell variable does not choose the default.
type filled struct{ value *string }

func (f filled) Set(text string) error {
	if *f.value = text; text == "" {
		return errors.New("it is empty")
	}
	return nil
}

func (f filled) String() string { return *f.value }
func (filled) Type() string     { return "string" }

// seconds is a duration flag for the API's whole seconds.
type seconds struct{ value *int64 }

func (s seconds) Set(text string) error {
	duration, ok := parseDuration(text)
	if !ok {
		return errors.New("it must be a duration such as 90s, 15m, 24h or 30d")
	}
	*s.value = sdk.Seconds(duration)
	return nil
}

// parseDuration also takes whole days.
func parseDuration(text string) (_ time.Duration, ok bool) {
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return time.Duration(days) * 24 * time.Hour, days > 0
	}
	duration, err := time.ParseDuration(text)
	return duration, err == nil && duration > 0
}

func (seconds) String() string { return "" }
func (seconds) Type() string   { return "duration" }

// bound is a flag for one of a quota's fields, where unset differs from 0.
type bound[Number int64 | float64] struct{ value **Number }

func (b bound[Number]) Set(text string) error {
	parsed, err := strconv.ParseFloat(text, 64)
	if err != nil || parsed < 0 || parsed >= math.MaxInt64 || math.IsNaN(parsed) {
		return errors.New("it must be a number, 0 or more")
	}
	number := Number(parsed)
	if float64(number) != parsed {
		return errors.New("it must be a whole number")
	}
	*b.value = &number
	return nil
}

func (bound[Number]) String() string { return "" }
func (bound[Number]) Type() string   { return "number" }

// moment is a flag for a time, the start of a day in UTC, or a while ago.
type moment struct{ value *time.Time }

func (m moment) Set(text string) (err error) {
	if ago, ok := parseDuration(text); ok {
		*m.value = time.Now().Add(-ago)
		return nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if *m.value, err = time.Parse(layout, text); err == nil {
			return nil
		}
	}
	return errors.New("it must be a date, a time or an age, such as 2030-01-31, 2030-01-31T09:00:00Z or 2h")
}

func (moment) String() string { return "" }
func (moment) Type() string   { return "time" }
